package governor

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/store"
)

const (
	// A call must leave this soon after its turn, or book again. Later, it would
	// crowd the calls booked after it.
	grantLifetime = 150 * time.Millisecond

	// Near the end of a longer wait, a call asks once whether its turn still stands.
	confirmAfter = 250 * time.Millisecond

	// maxBookings is the most calls of a scope that are at the Store at once.
	maxBookings = 32

	// maxColdWait bounds each wait for another process's first answer.
	maxColdWait = 10 * time.Second
)

// heldGrant is a call's booked turn.
type heldGrant struct {
	until       time.Time
	predictions map[*reported]store.Prediction
	view        *paceView // nil unless the Store booked it among other processes' turns
}

func (h *heldGrant) valid(now time.Time) bool { return h != nil && !now.After(h.until) }

// bookLocked books c's turn and waits for it, with the lock released. If all goes
// well, c is then in flight. Otherwise it is refused, or ready to rejoin the queue.
func (g *Governor) bookLocked(ctx context.Context, now time.Time, c *call) time.Time {
	s, sh := c.scope, c.scope.shared
	c.returnGrant()
	now, waited := g.awaitTurnLocked(ctx, now, c)
	sh.booking--
	c.state = between

	switch {
	case ctx.Err() != nil || !c.grant.valid(now):
		c.returnGrant()
	case s.mayLeaveLocked(now, c):
		s.queue.served(c.priority.lane())
		s.chargeLocked(now, c)
	}
	// While there is room, more and more calls go to the Store at once. Otherwise
	// one does, so that processes take turns.
	if waited || c.state != inFlight {
		sh.width = 1
	}
	if c.state == between && c.refusal == nil && ctx.Err() == nil {
		s.enqueueLocked(now, c)
	}
	s.pumpLocked(now, nil)
	if !waited && c.state == inFlight && s.binding == bindingFleet {
		sh.width = min(sh.width+1, maxBookings)
	}
	return now
}

// awaitTurnLocked leaves c with a valid grant if its turn has come.
func (g *Governor) awaitTurnLocked(ctx context.Context, now time.Time, c *call) (_ time.Time, waited bool) {
	s := c.scope
	limits := slices.Clone(s.limits)
	grant, now := g.askStoreLocked(now, s, s.bookingLocked(now, c, store.Turn))
	if grant.Outcome == store.Booked || grant.Outcome == store.BookedInScope {
		c.grant = &heldGrant{predictions: make(map[*reported]store.Prediction, len(limits))}
		for i, l := range limits[:min(len(limits), len(grant.Predictions))] {
			c.grant.predictions[l] = grant.Predictions[i]
		}
		if grant.Epoch != ownEpoch && !s.shared.alone {
			c.grant.view = new(s.shared.pace)
			c.grant.view.age += grant.Wait
		}
	}
	if waited = grant.Wait > 0; waited {
		s.shared.width = 1
	}
	if grant.Outcome == store.BookedInScope {
		if now = s.restLocked(ctx, now, grant.Wait); ctx.Err() != nil {
			return now, waited
		}
		grant, now = g.askStoreLocked(now, s, s.bookingLocked(now, c, store.AccountTurn))
	}

	switch grant.Outcome {
	case store.Booked:
		now = g.keepTurnLocked(ctx, now, c, grant)
	case store.TooLate:
		if c.refusal = s.tooLong(now, c, grant.Wait, bindingFleet); c.refusal == nil {
			c.refusal = s.refusal(ErrPaused, bindingFleet, now.Add(grant.Wait))
		}
	case store.StillCold:
		wait := min(max(now.Sub(c.queuedAt)/2, coldGap), maxColdWait)
		if c.refusal = s.tooLong(now, c, wait, bindingFirstAnswer); c.refusal == nil {
			now = s.restLocked(ctx, now, wait)
		}
	}
	return now, waited // the queue waits out a pause
}

// keepTurnLocked waits for a booked turn. A pause, a new pace or a recovery may void it.
func (g *Governor) keepTurnLocked(ctx context.Context, now time.Time, c *call, grant store.Grant) time.Time {
	s, turn := c.scope, now.Add(grant.Wait)
	if ahead := grant.Wait - g.fleet.roundTrip; ahead > confirmAfter {
		if now = s.restLocked(ctx, now, ahead); ctx.Err() != nil {
			return now
		}
		var news store.Grant
		news, now = g.askStoreLocked(now, s, s.newsLocked(now))
		if s.pause.until.After(turn) || news.Epoch != ownEpoch && (news.Epoch != grant.Epoch || news.Pace != grant.Pace) {
			return now
		}
	}
	c.grant.until = turn.Add(grantLifetime)
	return s.restLocked(ctx, now, turn.Sub(now))
}

// restLocked sleeps with the lock released.
func (s *scope) restLocked(ctx context.Context, now time.Time, wait time.Duration) time.Time {
	if wait <= 0 {
		return now
	}
	if wait >= longWait && now.Sub(s.loggedAt) >= logInterval {
		s.loggedAt = now
		s.noteLocked(zerolog.InfoLevel, "calls are waiting", bindingFleet, wait)
	}
	s.g.unlock()
	sleep(ctx, wait)
	return s.g.lock()
}

// mayLeaveLocked reports whether all that let c book its turn still lets it pass.
func (s *scope) mayLeaveLocked(now time.Time, c *call) bool {
	for _, at := range [...]*gate{c.gates[0], c.gates[1], &s.g.slots} {
		if at == nil {
			continue
		}
		if wait, _ := s.g.waitAtLocked(now, at); wait > 0 {
			return false
		}
	}
	wait, _ := s.waitLocked(now, c)
	return wait <= 0 && (c.probe || !s.breaker.open)
}

// returnGrant gives back the charges of a turn that c did not use.
func (c *call) returnGrant() {
	if c.grant == nil {
		return
	}
	for l := range c.grant.predictions {
		if !l.paced() {
			l.news.extra -= c.scope.costs.on(l, &c.load).Amount
		}
	}
	c.scope.shared.giveUp(c.grant)
	c.grant = nil
}
