// Package account holds the limiters of one scope. It asks them all how long a call
// should wait, tells them all what happened, and decides which of them a refusal
// belongs to. It has no lock and no timer.
package account

import (
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/queue"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

// Options is what is known of a scope before its first call.
type Options struct {
	Sharing        bucket.Sharing
	ReservesOutput bool // the provider is known to charge max_tokens on admission
	Declared       bool // the user has declared a limit, so there is no need to feel the way
	Unpaced        bool // calls leave whatever Wait says, so a ramp would only run up a debt
}

// Account is all that is known of one scope's limits.
type Account struct {
	// Costs turns the scope's loads into tokens.
	Costs cost.Model
	// InFleet is set while other processes book their calls in the same store.
	InFleet bool

	options Options
	limits  []*Limit // every one, of every kind
	pause   *Limit
	ramp    *Limit
	hidden  *Limit
	search  *bucket.Hidden

	flights         queue.List[Flight]
	sent            cost.Load // running total
	heard           bool      // the server has served a call, or shown its limits
	lapsed          bool      // a limit has been dropped, since successes did not mention it
	refusesOversize bool      // the server says so when a call is above a whole limit
	refusals        refusals
	partitions      partitions
	outlook         bucket.Outlook // as of the last response that was read

	// Scratch space, since what passes through an interface would be allocated.
	event bucket.Event
	price bucket.Cost
}

// Limit is one limiter, and how calls are charged to it.
type Limit struct {
	bucket.Limiter
	Name string
	Unit headers.Unit // empty if calls are not priced for it

	// Reported is the Limiter again, if headers give its count.
	Reported *bucket.Reported

	shown     bool // by headers, so it lasts only while they mention it
	seenAt    time.Time
	dropped   bool        // calls in flight may still hold tickets on it
	typical   float64     // recent mean charge
	quoted    bucket.Cost // for the call that Wait was last asked about
	rule      cost.Rule
	ruleKnown bool // from evidence
	trial     *cost.Trial
}

// New returns an Account that knows nothing yet.
func New(options Options) *Account {
	a := &Account{options: options, search: new(bucket.Hidden), refusals: refusals{lag: assumedLag}}
	a.pause, a.ramp = &Limit{Limiter: new(bucket.Pause)}, &Limit{Limiter: new(bucket.Ramp)}
	if a.hidden = (&Limit{Limiter: a.search}); options.Declared {
		a.ramp.Limiter = bucket.TrustingRamp()
	}
	a.limits = []*Limit{a.pause, a.hidden, a.ramp, {Limiter: new(bucket.Brake)}}
	if options.Unpaced {
		a.limits = a.limits[:2]
	}
	return a
}

// Call is a call that asks how long to wait.
type Call struct {
	Load    *cost.Load
	Ahead   *cost.Load // of the calls that are certain to go first, or nil
	Behind  int        // calls that wait behind it
	Waited  bool       // it did not go on arrival
	Retried bool
	Priced  bool // for Send: it is the call that Wait has just let go, so those prices stand
}

// Wait returns how long the scope's own limits hold a call back.
func (a *Account) Wait(now time.Time, c Call) (d bucket.Delay) {
	price := a.expect(c)
	for _, l := range a.limits {
		if l.Reported != nil {
			a.Price(price, l, c.Load)
			l.quoted = *price
			if price.Sure, price.SureAhead = c.Load.Sure(l.Unit), 0; c.Ahead != nil && price.Sure > 0 {
				price.SureAhead = c.Ahead.Sure(l.Unit)
			}
			// Once the server has turned down such a call, others need not wait while a
			// full bucket is saved up for the next.
			const clearlyOver = 0.4
			if a.refusesOversize && !c.Retried && l.exceededBy(price, max(2*price.Error, clearlyOver)) {
				continue
			}
		}
		if wait := l.Wait(now, price); wait.For > 0 || wait.AtLeast > 0 {
			d.Extend(wait)
		}
	}
	return d
}

// expect returns the part of a call's cost that is the same on every limit.
func (a *Account) expect(c Call) *bucket.Cost {
	expected := a.Costs.Expect(c.Load)
	a.price = bucket.Cost{Input: expected.Input, Output: expected.Output, Behind: c.Behind}
	return &a.price
}

// Price sets what a load draws on a limit.
func (a *Account) Price(price *bucket.Cost, l *Limit, of *cost.Load) {
	a.Costs.Price(price, l.Unit, l.rule, of)
	price.Unproven = l.Unit == headers.Tokens && price.Held > 0 && !l.ruleKnown && (l.trial == nil || !l.trial.SawOutput())
}

// exceededBy reports whether the input in a price is above the whole limit, by more
// than the given share.
func (l *Limit) exceededBy(price *bucket.Cost, by float64) bool {
	size, stated := l.Reported.Size()
	return stated && cost.CountsInput(l.Unit) && price.Amount-price.Held > size*(1+by)
}

// TooLarge returns the name of a limit that the server has lately stated, and that is
// below the cost that the caller has.
func (a *Account) TooLarge(now time.Time, load *cost.Load) string {
	if load.Stated == (cost.Tokens{}) {
		return ""
	}
	for _, l := range a.limits {
		if l.Reported == nil || l.Unit == headers.Requests {
			continue
		}
		if size, stated := l.Reported.Size(); stated && load.Stated.Input+load.Stated.Output > size && now.Sub(l.seenAt) <= limitLifetime {
			if a.Price(&a.price, l, load); a.price.Amount > size {
				return l.Name
			}
		}
	}
	return ""
}

// Flight is one attempt, from when it is sent until it is settled. It may be reused after that.
type Flight struct {
	Load     *cost.Load
	SentAt   time.Time
	Expected cost.Tokens
	Entries  []Entry // its charges, first on the account's limits and then on the declared ones

	link       queue.Link[Flight]
	sentBefore cost.Load // the scope's running total, this call included
	answeredAt time.Time
}

// Entry is an attempt's charge on one limit.
type Entry struct {
	Limit   *Limit
	Ticket  bucket.Ticket
	Reading *headers.Limit // what the response said of the limit, once that has been applied

	deferred *headers.Limit            // a reading that includes the call's own output waits until that is settled
	stated   headers.Optional[float64] // what the server says that the whole call cost
}

// Clear lets go of all that a settled Flight points at.
func (f *Flight) Clear() {
	for i := range f.Entries {
		t := &f.Entries[i]
		t.Limit, t.Reading, t.deferred = nil, nil, nil
	}
	f.Load = nil
}

// Answered reports whether the head of the response has arrived.
func (f *Flight) Answered() bool { return !f.answeredAt.IsZero() }

// Send charges a call to every limit, the given declared ones too.
func (a *Account) Send(now time.Time, f *Flight, c Call, declared ...*Ceiling) {
	a.sent.Add(c.Load, 1)
	f.Load, f.SentAt, f.sentBefore, f.answeredAt, f.Entries = c.Load, now, a.sent, time.Time{}, f.Entries[:0]
	e := a.begin(bucket.Sent, now)
	if !c.Priced {
		a.expect(c)
	}
	e.Cost, e.Waited = bucket.Cost{Input: a.price.Input, Output: a.price.Output, Behind: c.Behind}, c.Waited
	f.Expected = cost.Tokens{Input: e.Cost.Input, Output: e.Cost.Output}
	// The search takes a call for admitted until it is refused, so one that goes against
	// its advice would rule out the true limit. It hears of such a call once it is served.
	e.Unheeded = a.options.Unpaced && a.hidden.Wait(now, &e.Cost).For > 0
	for _, l := range a.limits {
		a.charge(e, f, l, c.Priced)
	}
	chargeCeilings(e, f, declared)
	a.flights.PushBack(&f.link, f)
	a.Costs.InFlight++
}

func (a *Account) charge(e *bucket.Event, f *Flight, l *Limit, priced bool) {
	const recentCalls = 16
	if l.Reported != nil {
		if priced {
			e.Cost = l.quoted
		} else {
			a.Price(&e.Cost, l, f.Load)
		}
		if l.typical += (e.Cost.Amount - l.typical) / recentCalls; f.sentBefore.Calls <= 1 || l.typical < e.Cost.Amount/recentCalls+1 {
			l.typical = e.Cost.Amount
		}
	}
	f.add(l).apply(e)
}

// add returns a new entry on a limit. It is cleared in place, being too large to copy on every call.
func (f *Flight) add(l *Limit) *Entry {
	n := len(f.Entries)
	f.Entries = slices.Grow(f.Entries, 1)[:n+1]
	t := &f.Entries[n]
	*t = Entry{}
	t.Limit = l
	return t
}

func (t *Entry) apply(e *bucket.Event) {
	e.Ticket = &t.Ticket
	t.Limit.Apply(e)
}

// begin returns a fresh event.
func (a *Account) begin(kind bucket.EventKind, now time.Time) *bucket.Event {
	e := &a.event
	*e = bucket.Event{} // in place, like an Entry
	e.Kind, e.At, e.Outlook.Lag = kind, now, a.refusals.lag
	return e
}

// End is how an attempt ended.
type End struct {
	Served   bool // the server answered it with no error status
	Complete bool // and the whole answer was seen
	Unread   bool // or its length could not be
	Failed   bool
	Unsent   bool // the server never saw it
	Usage    wire.Usage
}

// Settle ends an attempt, and returns what it used.
func (a *Account) Settle(now time.Time, f *Flight, end End) (used cost.Tokens) {
	if end.Served {
		a.Costs.Learn(f.Load, cost.Ended{
			Usage: end.Usage, Complete: end.Complete && !end.Failed,
			Took: now.Sub(f.SentAt), Oldest: now.Sub(a.flights.Front().SentAt),
		})
		used = f.Load.Used(f.Expected, end.Usage)
		a.sent.Generated += used.Output
		if !end.Usage.OutputKnown && (!end.Complete || f.Load.Stated.Output > 0) {
			used.Output = max(used.Output, f.Expected.Output) // more may have been generated than was read
		}
		if end.Unread && !a.Costs.HasSeenAnswers() {
			used.Output = max(used.Output, f.Load.MaxOutput) // what was expected is a blind guess
		}
	}
	if end.Unsent {
		a.withdraw(now, f)
	}
	e := a.begin(bucket.Settled, now)
	e.Output = used.Output
	for i := range f.Entries {
		t := &f.Entries[i]
		if e.Input, e.Cost.Amount = used.Input, used.In(t.Limit.Unit, 1); t.Limit.Reported != nil {
			e.Input = t.Limit.rule.InputOf(used, end.Usage)
		}
		if t.stated.Known && end.Served {
			t.Limit.rule = t.Limit.rule.Given(t.stated.Value, end.Usage)
		}
		t.apply(e)
	}
	a.readDeferred(now, f)
	a.flights.Remove(&f.link)
	a.Costs.InFlight--
	return used
}

// withdraw gives back the charges of an attempt that the server did not count.
func (a *Account) withdraw(now time.Time, f *Flight) {
	e := a.begin(bucket.Withdrawn, now)
	for i := range f.Entries {
		f.Entries[i].apply(e)
	}
}

// Wake tells the limiters that a wait is over.
func (a *Account) Wake(now time.Time) {
	e := a.begin(bucket.Woken, now)
	for _, l := range a.limits {
		if !l.shown { // what the search has just found counts for the ramp
			a.survey(&e.Outlook)
		}
		l.Apply(e)
	}
}

// Pause stops the scope for a time.
func (a *Account) Pause(now time.Time, wait time.Duration) {
	if wait > 0 {
		e := a.begin(bucket.Held, now)
		e.Hold = wait
		a.pause.Apply(e)
	}
}

// PausedUntil returns the end of the pause, or zero if there is none.
func (a *Account) PausedUntil(now time.Time) time.Time { return a.pause.State(now).Until }

// InFlight returns the number of attempts that have not been settled.
func (a *Account) InFlight() int { return a.flights.Len() }

// Heard reports whether the server has served a call, or shown its limits.
func (a *Account) Heard() bool { return a.heard }

// Limits returns the limiters. The caller must not change the slice.
func (a *Account) Limits() []*Limit { return a.limits }

// Inferred reports whether the limit was found from refusals alone.
func (l *Limit) Inferred() bool { return !l.shown }

// survey fills in what the limits allow together.
func (a *Account) survey(o *bucket.Outlook) {
	const shortWindow = 120 // seconds; a longer limit says nothing of the pace
	least := func(so *float64, far float64) {
		if far > 0 && (*so == 0 || far < *so) {
			*so = far
		}
	}
	*o = bucket.Outlook{Lag: o.Lag}
	for _, l := range a.limits {
		if l.Reported == nil || l.typical <= 0 {
			continue
		}
		size, _ := l.Reported.Size()
		least(&o.Room, size/l.typical)
		rate, length := l.Reported.Rate()
		if length > shortWindow {
			continue
		}
		if least(&o.Rate, rate/l.typical); l.Unit == headers.Requests {
			least(&o.Shown[0], rate)
		} else if cost.CountsInput(l.Unit) {
			least(&o.Shown[1], rate)
		}
	}
	least(&o.Rate, a.search.Rate())
}
