package governor

import (
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

// A limit is dropped when successes have not mentioned it for this long.
const limitLifetime = 90 * time.Second

// reported is a limit that the server shows in headers.
type reported struct {
	name      string
	unit      headers.Unit
	model     *bucket.Limit
	rule      rule
	ruleShown bool // by a refusal, so that company alone does not overturn it
	trial     ruleTrial
	seenAt    time.Time
	streamed  int64      // the scope's total at the last reading
	dropped   bool       // calls in flight may still hold tickets on it
	news      sharedNews // for the Store
}

// exceededBy reports whether the input in cost is above the whole limit, by more
// than the given share.
func (l *reported) exceededBy(cost bucket.Cost, by float64) bool {
	size, stated := l.model.Size()
	return stated && countsInput(l.unit) && cost.Amount-cost.Held > size*(1+by)
}

// ticket is one call's charge on one limit.
type ticket struct {
	bucket.Ticket
	limit *reported

	// A reading that includes the call's own output waits until that is settled.
	deferred *headers.Limit
}

func (c *call) ticketFor(name string) *ticket {
	for i := range c.tickets {
		if t := &c.tickets[i]; t.limit.name == name && !t.limit.dropped {
			return t
		}
	}
	return nil
}

// recalibrateLocked applies the limits in a response to c.
func (s *scope) recalibrateLocked(now time.Time, c *call, r *response, refused bool) {
	if r.status < 300 {
		s.concurrency = 0
	}
	for i := range r.report.Limits {
		reading := &r.report.Limits[i]
		if reading.Unit == headers.Concurrency {
			s.concurrency = int(min(reading.Limit.Value, 1e6))
			continue
		}
		if !reading.Remaining.Known {
			continue
		}
		t := c.ticketFor(reading.Name)
		if t == nil {
			if t = s.followLocked(now, c, *reading, s.firstRule(c, *reading)); t == nil {
				continue
			}
			if refused {
				t.limit.model.Refund(now, &t.Ticket)
			}
		}
		t.limit.seenAt = now
		if reading.Unit == headers.OutputTokens && r.whole && !reading.ResetAt.IsZero() { // as Anthropic stamps it
			t.deferred = reading
		} else {
			s.observeLocked(now, c, t, *reading, refused)
		}
	}
	// Requests are counted exactly, so they show company soonest.
	if t := c.ticketFor(string(headers.Requests)); t != nil && t.limit.model.Company() > 1 {
		for _, l := range s.limits {
			if l != t.limit {
				l.model.Expect(t.limit.model.Company())
			}
		}
	}
	if r.status < 300 {
		s.dropLimitsLocked(func(l *reported) bool { return now.Sub(l.seenAt) > limitLifetime })
	}
}

func (s *scope) dropLimitsLocked(gone func(*reported) bool) {
	s.limits = slices.DeleteFunc(s.limits, func(l *reported) bool {
		l.dropped = gone(l)
		return l.dropped
	})
}

func (s *scope) observeLocked(now time.Time, c *call, t *ticket, reading headers.Limit, refused bool) {
	l := t.limit
	size, stated := l.model.Size()
	counted, known := l.model.Observe(now, &t.Ticket, bucket.Reading{Limit: reading, Refused: refused, AtEnd: t.deferred != nil})
	if stated && reading.Limit.Known && reading.Limit.Value < 0.9*size {
		s.stale = true
	}
	l.streamed = s.streamed.Load()
	l.ruleUnderWindow()
	switch {
	case l.unit == headers.OutputTokens:
		if l.rule.output == capAdded && (l.model.Unreserved() || !l.ruleShown && !l.model.Fits()) {
			s.stopReservingLocked(now, c, t, reading)
		}
	case l.unit == headers.Tokens && l.model.ChargedLate():
		l.rule = rule{wholeInput, realOutput}
	case countsInput(l.unit) && c.sentBefore.calls > l.trial.latest:
		l.trial.latest = c.sentBefore.calls
		s.retryRules(l, c, counted, known)
	}
	if s.shared != nil {
		l.news.observed(c.grant, l, reading)
	}
}

// stopReservingLocked follows an output limit afresh, without the reservations of
// max_tokens that would block it for nothing until their calls end.
func (s *scope) stopReservingLocked(now time.Time, c *call, old *ticket, reading headers.Limit) {
	s.dropLimitsLocked(func(l *reported) bool { return l == old.limit })
	t := s.followLocked(now, c, reading, rule{})
	if t.deferred = old.deferred; t.deferred != nil {
		t.limit.model.Refund(now, &t.Ticket) // the call has ended
	}
	s.observeLocked(now, c, t, reading, false)
}

// followLocked starts to follow a limit, charges it the calls in flight, and
// returns c's ticket. It returns nil if the scope has too many limits.
func (s *scope) followLocked(now time.Time, c *call, first headers.Limit, r rule) *ticket {
	if len(s.limits) >= headers.MaxLimits {
		return nil
	}
	l := &reported{
		name: first.Name, unit: first.Unit, seenAt: now, rule: r,
		model: bucket.NewLimit(s.flight.front.owner.sentAt, now, first, s.g.cfg.Reserve),
	}
	// A first deficit somewhat above the input is most likely the output.
	excess := first.Limit.Value - first.Remaining.Value - c.sentBefore.roughInput()
	l.trial.decided = excess > c.load.roughInput()/10 && excess < c.expected.output
	l.ruleUnderWindow()
	for e := s.flight.front; e != nil; e = e.next {
		sent := e.owner
		sent.tickets = append(sent.tickets, ticket{limit: l, Ticket: l.model.Charge(sent.sentAt, s.costs.on(l, &sent.load))})
	}
	s.limits, s.stale = append(s.limits, l), true
	s.noteLocked(zerolog.DebugLevel, "following a limit", l.name, 0)
	return &c.tickets[len(c.tickets)-1]
}

// requestRate returns the requests a second that the headers allow over a short
// window, or 0 if they do not say.
func (s *scope) requestRate() (rate float64) {
	for _, l := range s.limits {
		if l.unit == headers.Requests && l.model.Window() <= 2*time.Minute && (rate == 0 || l.model.Rate() < rate) {
			rate = l.model.Rate()
		}
	}
	return rate
}

// inputRate is requestRate for input tokens.
func (s *scope) inputRate() (rate float64) {
	for _, l := range s.limits {
		if !countsInput(l.unit) || l.model.Window() > 2*time.Minute {
			continue
		}
		if cost := s.costs.on(l, &s.sent).Amount; cost > 0 {
			if r := l.model.Rate() * s.costs.expect(&s.sent).input / cost; rate == 0 || r < rate {
				rate = r
			}
		}
	}
	return rate
}
