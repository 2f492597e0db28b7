package dispatch

import (
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/breaker"
	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/queue"
	"github.com/pacer/pacer/governor/internal/wire"
)

// Outcome is how an attempt ended.
type Outcome struct {
	Failure  classify.Failure
	Usage    wire.Usage
	Complete bool // the whole answer was seen
	Unread   bool // there is an answer, but its length cannot be seen
	Refused  bool // the server did no work, whatever its status
	Unsent   bool // the server never saw it
	Resend   bool // it repeats an attempt that may have been billed
	Retry    bool // the call goes on, if the failure is temporary
	Moves    bool // it goes on to another member of its pool, whatever the failure
}

// Report describes an attempt that has ended.
type Report struct {
	Wait           time.Duration // in the queue
	WaitReason     string
	Took           time.Duration // since it left
	Failure        classify.Failure
	Expected, Used cost.Tokens
	Retry          bool  // the call goes on
	News           *News // for the store, or nil
}

// readingGap is how often a scope that is far from its limits reads the headers of a success.
// At hundreds of calls a second the rest would only repeat them, and the network alone makes
// any reading older than this.
const readingGap = 20 * time.Millisecond

// NeedsReading reports whether the headers of a success that c has just had may be news.
func (c *Call) NeedsReading() bool {
	return c.Route != Route{} || c.Pool != nil && c.Pool.trial != nil || int64(time.Since(c.scope.d.epoch)) >= c.scope.readAt.Load()
}

// Answer learns from the head of a response whose body is still to come.
func (d *Dispatcher) Answer(c *Call, head *account.Response) {
	now := d.lock()
	defer d.unlock()
	c.closeForecast(now)
	c.routeAnswerLocked(now, head)
	c.scope.pumpLocked(now, nil)
}

// Finish ends c's attempt. The head of its response, if given, is learnt from in the
// same step, so that no call slips out between a refusal and its pause. After
// [Dispatcher.Answer], it stands for an error in the body.
func (d *Dispatcher) Finish(c *Call, head *account.Response, o *Outcome) Report {
	now := d.lock()
	defer d.unlock()
	c.closeForecast(now)
	wait, took := c.flight.SentAt.Sub(c.queuedAt), now.Sub(c.leftAt)
	if head != nil {
		if !c.flight.Answered() || head.Verdict.Throttled() {
			c.routeAnswerLocked(now, head)
		}
		o.Failure = head.Verdict.Failure
		o.Retry = o.Retry && (o.Failure.Temporary || o.Moves)
	}
	s := c.scope
	r := Report{Wait: wait, WaitReason: c.QueueReason(), Took: took, Failure: o.Failure, Expected: c.flight.Expected, Retry: o.Retry}
	c.attemptCause = cause{}
	if c.Pool != nil {
		c.judgeMemberLocked(now, o.Failure, o.Moves)
	}
	s.judgeHealthLocked(now, c, o.Failure)
	s.failure.note(now, o.Failure)
	if r.Used = s.releaseLocked(now, c, o); o.Failure.Kind == classify.KindNone {
		s.recent.add(now, r.Used)
	}
	if s.counts.note(o, r.Used); c.Pool != nil {
		c.seat().counts.note(o, r.Used)
	}
	if r.News, c.queuedAt = s.newsLocked(now), (time.Time{}); !o.Retry {
		s.endLocked(now, c)
	} else {
		c.resting = true
		s.resting++
	}
	return r
}

// answerLocked learns from the head of a response, and reports whether waits may have grown by much.
func (s *scope) answerLocked(now time.Time, c *Call, head *account.Response) (tightened bool) {
	if c.Pool != nil && c.home.seats.hasKin && !head.Unread {
		c.compareKinLocked(now, head)
	}
	if head.Status < http.StatusBadRequest {
		if s.unanswered = 0; c.Pool != nil {
			c.servedLocked()
		}
	}
	if head.Status < http.StatusInternalServerError && s.breaker.Answered() {
		s.noteLocked(zerolog.InfoLevel, "the server answers again", reasonBreaker, 0)
	}
	var covered func(bucket.Refusal) bool
	if c.turn != nil {
		covered = c.turn.Refused
	}
	news := s.account.Answer(now, c.flight, head, covered)
	if news.Far && c.turn == nil {
		s.readAt.Store(int64(now.Sub(s.d.epoch) + readingGap))
	}
	s.changedLocked(now, news.Tightened || news.Refusal.First)
	if c.turn != nil {
		c.turn.Read(c.flight)
	}
	if news.Refused && (!news.Refusal.Binding || !news.Refusal.First) && s.account.Searching() {
		c.searches++
	}
	if news.Refused && c.attempts > 1 && s.account.Dry() {
		c.Since = now // while everything is refused, calls take turns to try
	}
	if news.Refusal.First {
		wait, level := s.account.PausedUntil(now).Sub(now), zerolog.InfoLevel
		if wait >= LongWait {
			level = zerolog.WarnLevel
		}
		s.noteLocked(level, "the server refused a call; pausing", news.Cause, wait)
	}
	return news.Tightened
}

// judgeHealthLocked tells the breaker how an attempt went.
func (s *scope) judgeHealthLocked(now time.Time, c *Call, f classify.Failure) {
	probe := c.probe
	c.probe = false
	switch {
	case f.Kind == classify.KindCanceled:
		if probe {
			s.breaker.AbandonProbe(now, c.Request)
		}
	case f.Status == http.StatusTooManyRequests || f.Kind == classify.KindRateLimited:
	case !isOutage(f.Kind):
		s.breaker.Served()
	case s.breaker.Failed(now, c.Request):
		s.noteLocked(zerolog.WarnLevel, "the server keeps failing; failing calls fast", reasonBreaker, breaker.FirstProbeGap)
		s.sweepLocked(now)
	}
}

// releaseLocked settles c's charges, frees its slot, and returns what it used.
func (s *scope) releaseLocked(now time.Time, c *Call, o *Outcome) cost.Tokens {
	used := s.settleLocked(now, c, account.End{
		Served:   c.flight.Answered() && o.Failure.Status < http.StatusBadRequest && !o.Refused,
		Complete: o.Complete, Unread: o.Unread, Failed: o.Failure.Kind != classify.KindNone, Unsent: o.Unsent, Usage: o.Usage,
	})
	c.tenant.Settle(now, &c.fare, used)
	s.changedLocked(now, false)
	s.d.openLocked(now, &s.d.slots)
	s.pumpLocked(now, nil)
	return used
}

// settleLocked is releaseLocked without letting another call go.
func (s *scope) settleLocked(now time.Time, c *Call, end account.End) cost.Tokens {
	f := c.flight
	used := s.account.Settle(now, f, end)
	c.settleEchoesLocked(now, end)
	if c.turn != nil {
		c.turn.Settled(f, used)
	}
	f.Clear()
	flights.Put(f)
	c.flight, c.state, c.turn = nil, between, nil
	s.d.inFlight--
	return used
}

// Unsettled is a call that ended before its usage was known.
type Unsettled struct {
	key      Key
	load     cost.Load
	ceilings [4]*account.Ceiling
	charged  cost.Tokens
	tenant   *tenant
	fare     queue.Fare
}

// Unsettled returns what [Dispatcher.SettleLate] needs of a call that was charged so much.
func (c *Call) Unsettled(charged cost.Tokens) *Unsettled {
	return &Unsettled{c.Key, c.Load, c.ceilings(), charged, c.tenant, c.fare}
}

// SettleLate corrects a call's charge.
func (d *Dispatcher) SettleLate(u *Unsettled, usage wire.Usage, complete bool) {
	now := d.lock()
	defer d.unlock()
	s := d.enterLocked(now, u.key)
	if entries := s.account.SettleLate(now, &u.load, u.charged, usage, complete, u.ceilings[:]...); s.fleet != nil {
		s.fleet.Owe(entries)
	}
	u.tenant.SettleLate(now, &u.fare, u.charged, u.load.Used(u.charged, usage))
	s.pumpLocked(now, nil)
	d.leaveLocked(now, s)
}
