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
	name   string
	unit   headers.Unit
	model  *bucket.Limit
	rule   rule
	trial  ruleTrial
	seenAt time.Time
	news   sharedNews // for the Store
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
		if t := &c.tickets[i]; t.limit.name == name && !t.limit.seenAt.IsZero() {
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
			if t = s.followLocked(now, c, *reading); t == nil {
				continue
			}
			if refused {
				t.limit.model.Refund(now, &t.Ticket)
			}
		}
		t.limit.seenAt = now
		if reading.Unit == headers.OutputTokens && r.whole {
			t.deferred = reading
		} else {
			s.observeLocked(now, c, t, *reading, refused)
		}
	}
	if r.status < 300 {
		s.limits = slices.DeleteFunc(s.limits, func(l *reported) bool {
			gone := now.Sub(l.seenAt) > limitLifetime
			if gone {
				l.seenAt = time.Time{}
			}
			return gone
		})
	}
}

func (s *scope) observeLocked(now time.Time, c *call, t *ticket, reading headers.Limit, refused bool) {
	l := t.limit
	size, stated := l.model.Size()
	counted, known := l.model.Observe(now, &t.Ticket, reading, refused)
	if stated && reading.Limit.Known && reading.Limit.Value < size {
		s.stale = true
	}
	switch {
	case l.unit == headers.Tokens && l.model.StampedLate():
		l.rule = byInputAndOutput
	case rulesFor(l.unit) > 0 && c.sentBefore.calls > l.trial.sent.calls && (known || refused || l.trial.since.IsZero()):
		s.retryRules(l, c, counted, known)
	}
	if s.shared != nil {
		l.news.observed(c.grant, l, reading)
	}
}

// followLocked starts to follow a limit, charges it the calls in flight, and
// returns c's ticket. It returns nil if the scope has too many limits.
func (s *scope) followLocked(now time.Time, c *call, first headers.Limit) *ticket {
	if len(s.limits) >= headers.MaxLimits {
		return nil
	}
	l := &reported{
		name: first.Name, unit: first.Unit, seenAt: now, rule: s.firstRule(c, first),
		model: bucket.NewLimit(s.flight.front.owner.sentAt, now, first, s.g.cfg.Reserve),
	}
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
		if window := l.model.Window(); l.unit == headers.Requests && window <= 2*time.Minute {
			if size, _ := l.model.Size(); rate == 0 || size/window.Seconds() < rate {
				rate = size / window.Seconds()
			}
		}
	}
	return rate
}
