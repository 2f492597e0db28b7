package dispatch

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/fleet"
)

const (
	// LongWait is the wait from which a call is worth a line in the log.
	LongWait    = 10 * time.Second
	logInterval = 30 * time.Second // between such lines for one scope
)

// enqueueLocked puts c in its place in the queue. On return it may already be in
// flight, or have been refused.
func (s *scope) enqueueLocked(now time.Time, c *Call) {
	if s.d.tenantLocked(c); s.d.options.Observe {
		s.observeLocked(now, c)
		return
	}
	if c.refusal = s.barLocked(now, c); c.refusal != nil {
		return
	}
	if c.Pool != nil && s == c.home {
		if s.joinPoolLocked(now, c) {
			return
		}
	} else if s.queue.Len() == 0 && s.fleet == nil && s.gatesOpenLocked(now, c) && s.waitLocked(now, c, nil).For == 0 && c.tenant.Wait(now, nil).For == 0 {
		// The usual case, without the queue's bookkeeping.
		call := s.describe(now, c, nil)
		call.Priced = true
		s.launchLocked(now, c, call)
		return
	}
	s.queue.Add(c.entry(), c, (*Call).goesBefore)
	s.backlog.add(now, &c.Load)
	s.countHoldLocked(now)
	c.state, c.heldBefore = queued, s.holds.times
	s.countLocked(c, 1)
	if s.queue.Head() == c {
		s.pumpLocked(now, nil)
	}
	if c.state != queued {
		return
	}
	// A call that has been in before keeps its place even in a full queue.
	if fresh := c.arrival == s.d.arrivals && c.attempts == 0; fresh && s.d.queued > s.d.options.MaxQueue {
		s.makeRoomLocked(now, c)
	}
	if c.refusal == nil && c.isImpatient() {
		c.refusal = s.foreseeLocked(now, c, s.queue.Peers(c.entry()))
	}
}

func (s *scope) dequeueLocked(now time.Time, c *Call) {
	s.blameHoldsLocked(now, c)
	s.queue.Remove(c.entry())
	s.backlog.load.Add(&c.Load, -1)
	c.state = between
	s.countLocked(c, -1)
}

func (s *scope) countLocked(c *Call, sign int) {
	if c.isImpatient() {
		s.impatient += sign
	}
	if s.d.queued += sign; s.queue.Len() > s.d.longestWas {
		s.d.longest, s.d.longestWas = s, s.queue.Len()
	}
}

// refuseLocked fails a waiting call.
func (s *scope) refuseLocked(now time.Time, c *Call, refusal *Refusal) {
	s.dequeueLocked(now, c)
	c.refusal = refusal
	c.signal()
}

func (s *scope) describe(now time.Time, c *Call, ahead *cost.Load) account.Call {
	behind := s.queue.Len()
	if c.state == queued {
		behind--
	}
	return account.Call{Load: &c.Load, Ahead: ahead, Behind: behind, Waited: now.After(c.queuedAt), Retried: c.attempts > 0}
}

// waitLocked returns how long the scope's own limits hold c back.
func (s *scope) waitLocked(now time.Time, c *Call, ahead *cost.Load) bucket.Delay {
	if s.scouts && s.account.InFlight() > 0 {
		return bucket.Delay{For: bucket.Forever, Reason: reasonScouts}
	}
	return s.account.Wait(now, s.describe(now, c, ahead))
}

// sendLocked charges c to every limit, and puts it in flight.
func (s *scope) sendLocked(now time.Time, c *Call) { s.launchLocked(now, c, s.describe(now, c, nil)) }

func (s *scope) launchLocked(now time.Time, c *Call, call account.Call) {
	c.flight, c.state = flights.Get().(*account.Flight), inFlight
	ceilings := c.ceilings()
	s.account.Send(now, c.flight, call, ceilings[:]...)
	c.tenant.Send(now, &c.fare, c.flight.Expected)
	s.spentLocked(now)
	s.unanswered++
	if s.d.inFlight++; c.turn != nil {
		c.turn.Sent(c.flight)
	}
}

// pumpLocked admits calls until one has to wait, and sets the timer for that one.
// If a gate has just opened for this scope, the first call may pass it.
func (s *scope) pumpLocked(now time.Time, opened *gate) {
	if s.seats != nil {
		s.pumpPoolLocked(now, opened)
		return
	}
	s.pumpOwnLocked(now, opened)
	s.pumpPoolsLocked(now)
}

func (s *scope) pumpOwnLocked(now time.Time, opened *gate) {
	for c := s.queue.Head(); c != nil; c = s.queue.Head() {
		if s.setAsideLocked(now, c) {
			continue
		}
		delay := s.waitLocked(now, c, nil)
		mustBook := s.fleet != nil && !c.turn.Valid(now)
		if mustBook && delay.For < bucket.Forever && delay.AtLeast == 0 {
			delay.For -= s.d.link.HeadStart()
		}
		if delay.For > 0 {
			if refusal := s.hopelessLocked(now, c, delay); refusal != nil {
				s.refuseLocked(now, c, refusal)
				continue
			}
			if s.leaveGateLocked(); s.blameLocked(now, c, delay.Reason) {
				continue
			}
			s.holdLocked(now, c, delay, true)
			return
		}
		if delay, passed := s.passGatesLocked(now, c, opened); !passed {
			if s.blameLocked(now, c, delay.Reason) {
				continue
			}
			s.holdLocked(now, c, delay, false)
			return
		}
		if s.leaveGateLocked(); mustBook && !s.fleet.MayBook() {
			s.blameLocked(now, c, fleet.Reason)
			s.holdLocked(now, c, bucket.Delay{For: bucket.Forever, Reason: fleet.Reason}, false)
			return
		}

		s.takeTurnLocked(c, s)
		s.backlog.moved(now)
		if s.dequeueLocked(now, c); mustBook {
			s.beginBookingLocked(now, c)
		} else {
			s.queue.Served(c.Lane)
			s.sendLocked(now, c)
			opened = nil
		}
		c.signal()
	}
	s.restLocked(now)
}

func (s *scope) beginBookingLocked(now time.Time, c *Call) {
	c.turn.Return()
	c.bookingAt = now
	c.state, c.turn = booking, s.fleet.Begin(fleet.Call{
		Load: &c.Load, Ceilings: c.ceilings(), QueuedAt: c.queuedAt, Latest: c.latestTurnLocked(now), MaxPause: s.d.options.MaxPause,
	})
}

// restLocked is for a scope in whose queue nobody has a turn to take.
func (s *scope) restLocked(now time.Time) {
	s.queue.HeldBy(now, nil)
	if s.leaveGateLocked(); s.queue.Len() > 0 {
		s.holdLocked(now, s.queue.Tail(), bucket.Delay{For: bucket.Forever, Reason: reasonTenants}, false)
	} else if s.reason != "" {
		s.countHoldLocked(now)
		s.reason = ""
		s.timer.Stop()
	}
}

// holdLocked logs a long wait, and sets the timer. If something else will end the
// wait, the timer is only for the log.
func (s *scope) holdLocked(now time.Time, head *Call, delay bucket.Delay, timed bool) {
	wait, waited := delay.For, now.Sub(head.queuedAt)
	s.countHoldLocked(now)
	if s.reason = delay.Reason; wait == bucket.Forever {
		wait, timed = 0, false
	}
	if s.reason == reasonSlots && waited >= time.Second {
		s.warnOfSlotsLocked(now)
	}
	if s.logWaitLocked(now, s.reason, waited+wait); !timed {
		wait = max(LongWait-waited, logInterval-now.Sub(s.loggedAt), time.Second)
	}
	if s.timer != nil { // spares the closure
		s.timer.Reset(wait)
		return
	}
	s.d.after(&s.timer, wait, func(now time.Time) {
		s.wakeLocked(now)
		s.pumpLocked(now, nil)
	})
}

func (s *scope) logWaitLocked(now time.Time, reason string, wait time.Duration) {
	if wait >= LongWait && now.Sub(s.loggedAt) >= logInterval {
		s.loggedAt = now
		s.noteLocked(zerolog.InfoLevel, "calls are waiting", reason, wait)
	}
}
