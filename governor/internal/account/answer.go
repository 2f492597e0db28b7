package account

import (
	"net/http"
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/headers"
)

// A limit is dropped when successes have not mentioned it for this long.
const limitLifetime = 90 * time.Second

// Response is what the head of a response says.
type Response struct {
	Status  int // 0 if the caller did not report it, so that it says nothing of the limits
	Report  headers.Report
	Verdict classify.Verdict // zero for a success; Answer may sharpen it
	Unread  bool             // it is a success whose headers were passed over
	Whole   bool             // the answer was complete when the head was sent
	Holds   bool             // set by Answer: the scope holds calls back for as long as the response calls for
}

// News is what a response has changed.
type News struct {
	Tightened bool           // waits may have grown by much
	Far       bool           // it has shown limits, and all are far off
	Refused   bool           // the server refused the call for its rate
	Refusal   bucket.Refusal // and why
	Cause     string         // the limit or state behind that
}

// Answer learns from the head of the response to f. An error that turns up in the
// body may be passed in afterwards. If covered is not nil, it says of a refusal whether
// someone else will find the limit behind it.
func (a *Account) Answer(now time.Time, f *Flight, r *Response, covered func(bucket.Refusal) bool) (news News) {
	v := &r.Verdict
	if f.answeredAt = now; r.Unread {
		a.refusals.served(f, now)
		a.tellUnshown(a.begin(bucket.Answered, now), f)
		return news
	}
	if v.Final() { // its headers are often junk, and nobody else should slow down
		a.refusesOversize = a.refusesOversize || v.Kind == classify.KindTooLarge && v.Status == http.StatusTooManyRequests
		a.withdraw(now, f)
		return news
	}
	served := r.Status < http.StatusBadRequest && !v.Throttled()
	a.heard = a.heard || served || len(r.Report.Limits) > 0
	news.Tightened = a.match(now, f, r)

	e := a.begin(bucket.Answered, now)
	switch {
	case v.Kind == classify.KindRateLimited && a.oversized(f):
		v.Kind, v.Temporary = classify.KindTooLarge, false
		a.withdraw(now, f)
		e = a.begin(bucket.Answered, now)
	case v.Throttled():
		a.refuse(now, f, v, &news, covered)
		r.Holds = news.Refusal.Hint > 0
		e.Kind, e.Refusal, e.Outlook.Lag = bucket.Refused, news.Refusal, a.refusals.lag
	case served:
		a.refusals.served(f, now)
	case r.Status == http.StatusServiceUnavailable && r.Report.RetryAfter.Value > 0: // it speaks for the whole service
		a.Pause(now, r.Report.RetryAfter.Value)
		r.Holds, news.Tightened, news.Cause = true, true, bucket.ReasonPause
		e = a.begin(bucket.Answered, now)
	}

	// The limits in headers go first, so that the others know what those allow.
	e.Sampled = len(a.partitions) > 1
	for i := range f.Entries {
		if t := &f.Entries[i]; t.Limit.shown {
			e.Refusal.Blamed = news.Refused && t.Limit.Name == news.Cause
			news.Tightened = a.read(e, f, t) || news.Tightened
		}
	}
	if !e.Sampled && len(r.Report.Limits) > 0 {
		a.shareRivals(now)
		news.Far = served && !slices.ContainsFunc(a.limits, func(l *Limit) bool { return l.Reported != nil && !l.Reported.Far() })
	}
	if e.Reading, e.Refusal.Blamed = nil, false; served || news.Refused {
		a.survey(&a.outlook)
		a.tellUnshown(e, f)
	}
	if served && r.Status != 0 {
		before := len(a.limits)
		a.drop(func(l *Limit) bool { return l.shown && now.Sub(l.seenAt) > limitLifetime })
		a.lapsed = a.lapsed || len(a.limits) < before
	}
	return news
}

// tellUnshown applies an answer to the limiters that headers say nothing of.
func (a *Account) tellUnshown(e *bucket.Event, f *Flight) {
	a.outlook.Lag = e.Outlook.Lag
	e.Outlook = a.outlook
	for i := range f.Entries {
		if t := &f.Entries[i]; !t.Limit.shown {
			t.apply(e)
			e.Refusal.Stray = a.search.Ignores() // for those that come after the search
		}
	}
}

// shareRivals tells every limit of a fleet that one has sighted. Only a count of calls
// is exact enough to show it, but a limit on tokens may run out first.
func (a *Account) shareRivals(now time.Time) {
	var rivals float64
	for _, l := range a.limits {
		if l.Reported != nil {
			rivals = max(rivals, l.Reported.Rivals())
		}
	}
	for _, l := range a.limits {
		if l.Reported != nil && rivals > 0 {
			l.Apply(&bucket.Event{Kind: bucket.Sighted, At: now, Rivals: rivals})
		}
	}
}

// match gives each of f's entries its reading, and starts to follow limits that are
// new. It reports whether there were any.
func (a *Account) match(now time.Time, f *Flight, r *Response) (found bool) {
	for i := range f.Entries {
		f.Entries[i].Reading = nil
	}
	limits := a.partitions.sum(now, &r.Report)
	for i := range limits {
		reading := &limits[i]
		if !followable(reading) {
			continue
		}
		t := f.entry(reading.Name)
		if t == nil {
			if len(a.limits) >= headers.MaxLimits {
				continue
			}
			if r.Verdict.Throttled() && a.onlyInRefusals(reading) {
				nameIfSpent(&r.Verdict, reading, f)
				continue
			}
			t, found = a.follow(f, reading, a.firstRule(f, reading)), true
		}
		if t.Limit.seenAt = now; reading.Unit == headers.Tokens && r.Whole {
			t.stated = reading.Cost
		}
		if reading.Unit == headers.OutputTokens && r.Whole && !reading.ResetAt.IsZero() && r.Status < http.StatusBadRequest { // as Anthropic stamps it
			t.deferred = reading
		} else {
			t.Reading = reading
		}
	}
	return found
}

// followable reports whether a reading says enough to pace by.
func followable(r *headers.Limit) bool {
	if r.Unit == headers.Concurrency {
		return r.Limit.Known
	}
	return r.Remaining.Known || r.Limit.Known && r.Window > 0
}

func (f *Flight) entry(name string) *Entry {
	for i := range f.Entries {
		if t := &f.Entries[i]; t.Limit.shown && t.Limit.Name == name && !t.Limit.dropped {
			return t
		}
	}
	return nil
}

func (a *Account) firstRule(f *Flight, r *headers.Limit) cost.Rule {
	// One reading cannot show that an output limit reserves nothing. In a store that
	// guess would set the price for every process that is yet to start.
	const smallCap = 3 // times it fits into the limit
	mayGuess := !a.options.Sharing.Managed || !a.InFleet && r.Limit.Value-r.Remaining.Value > f.Load.MaxOutput/2
	if r.Unit == headers.OutputTokens && f.Load.MaxOutput < r.Limit.Value/smallCap && mayGuess {
		return cost.Rule{Output: cost.CapAdded}
	}
	return a.Costs.FirstRule(r, f.Load, &f.sentBefore, &a.sent, a.options.ReservesOutput)
}

// follow starts to follow a limit, charges it the calls in flight, and returns f's entry.
func (a *Account) follow(f *Flight, first *headers.Limit, rule cost.Rule) *Entry {
	l, since := &Limit{Name: first.Name, Unit: first.Unit, rule: rule, shown: true, seenAt: f.answeredAt}, a.flights.Front().SentAt
	if first.Unit == headers.Concurrency {
		l.Limiter = bucket.NewSlots(since, first.Limit.Value)
	} else {
		l.Reported = bucket.NewReported(since, *first, a.options.Sharing)
		l.Limiter = l.Reported
	}
	// A first deficit somewhat above the input is most likely the output.
	excess := first.Limit.Value - first.Remaining.Value - f.sentBefore.Input()
	l.ruleKnown = first.Unit == headers.Tokens && (first.Cost.Known || excess > f.Load.Input()/10 && excess < f.Expected.Output)
	e := bucket.Event{Kind: bucket.Sent}
	for sent := range a.flights.All() {
		e.At = sent.SentAt
		a.charge(&e, sent, l, false)
	}
	a.limits = append(a.limits, l)
	return &f.Entries[len(f.Entries)-1]
}

func (a *Account) drop(gone func(*Limit) bool) {
	if slices.ContainsFunc(a.limits, gone) {
		a.limits = slices.DeleteFunc(slices.Clone(a.limits), func(l *Limit) bool {
			l.dropped = gone(l)
			return l.dropped
		})
	}
}

// read applies an event with t's reading, and checks the charging rule against it. It
// reports whether the limit has been cut.
func (a *Account) read(e *bucket.Event, f *Flight, t *Entry) (cut bool) {
	const clearCut = 0.9
	l := t.Limit
	if e.Reading = t.Reading; l.Reported == nil || t.Reading == nil {
		t.apply(e)
		return false
	}
	size, stated := l.Reported.Size()
	t.apply(e)
	switch {
	case l.Unit == headers.OutputTokens:
		if l.rule.Output == cost.CapAdded && (l.Reported.Unreserved() || !l.ruleKnown && !l.Reported.Fits()) && !l.dropped {
			a.followAfresh(e, f, t, cost.Rule{})
		}
	case cost.CountsInput(l.Unit) && !t.Reading.Cost.Known:
		a.retryRules(e, f, t)
	}
	return stated && e.Reading.Limit.Known && e.Reading.Limit.Value < clearCut*size
}

func (a *Account) retryRules(e *bucket.Event, f *Flight, t *Entry) {
	l, now := t.Limit, e.At
	// Under a window a guess that is too high loses quota every time, and windows are
	// mostly charged on admission.
	if !l.ruleKnown && l.rule.Output == cost.RealOutput && !l.Reported.IsBucket() && (!t.Reading.Reset.Known || l.State(now).Kind != bucket.Continuous) {
		l.rule.Output = cost.FreeOutput
	}
	if l.trial == nil {
		l.trial = new(cost.Trial)
	}
	size, _ := l.Reported.Size()
	rate, _ := l.Reported.Rate()
	rule, decided := l.trial.Judge(&a.Costs, l.rule, cost.Count{
		Unit: l.Unit, Amount: t.Ticket.Counted, SentAt: f.SentAt, Sent: &f.sentBefore,
		Remaining: t.Reading.Remaining.Value + t.Reading.Rounding, Size: size, Rate: rate,
		IsBucket: l.Reported.IsBucket(), Reserves: a.options.ReservesOutput,
	})
	switch {
	case decided && l.rule.Output == cost.RealOutput && rule.Output == cost.FreeOutput && l.Reported.IsBucket() && !l.dropped:
		fresh := a.followAfresh(e, f, t, rule)
		fresh.trial, fresh.ruleKnown = l.trial, true
	case decided:
		l.reprice(now, rule)
		l.ruleKnown = rule.Output != cost.RealOutput || l.trial.HadOutput() // or only its part on input is
	default:
		l.rule = rule
	}
}

func (l *Limit) reprice(now time.Time, rule cost.Rule) {
	l.rule, l.ruleKnown = rule, true
	l.Apply(&bucket.Event{Kind: bucket.Repriced, At: now})
}

// followAfresh follows a limit by a cheaper rule, without the charges for output that
// would block it for nothing until their calls end.
func (a *Account) followAfresh(e *bucket.Event, f *Flight, old *Entry, rule cost.Rule) *Limit {
	gone := old.Limit
	a.drop(func(l *Limit) bool { return l == gone })
	t := a.follow(f, e.Reading, rule)
	if e.AtEnd { // the call has been settled
		t.apply(&bucket.Event{Kind: bucket.Withdrawn, At: e.At})
	}
	t.apply(e)
	return t.Limit
}

// readDeferred applies the readings that waited for their call's output to be settled.
func (a *Account) readDeferred(now time.Time, f *Flight) {
	for i := range f.Entries {
		if t := &f.Entries[i]; t.deferred != nil && !t.Limit.dropped && now.Sub(f.answeredAt) < time.Second {
			e := a.begin(bucket.Answered, now)
			e.AtEnd, t.Reading, t.deferred = true, t.deferred, nil
			a.read(e, f, t)
		}
	}
}
