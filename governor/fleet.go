package governor

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/store"
)

const (
	storeTimeout = 500 * time.Millisecond
	storeRetry   = 2 * time.Second // between tries of a Store that is down

	// A call must leave this soon after its booked instant, or book again. Later,
	// it would crowd the calls booked after it.
	grantLifetime = 150 * time.Millisecond

	// After a longer wait a call asks whether a pause has begun meanwhile.
	confirmAfter = 250 * time.Millisecond
)

// fleet is a Governor's link to its Store. The Governor's lock guards it.
type fleet struct {
	store   store.Store
	process string

	down     bool
	retryAt  time.Time
	fallback *store.Memory // this process's share, while down
}

func newFleet(s store.Store) *fleet { return &fleet{store: s, process: rand.Text()} }

// heldGrant is a call's booked turn.
type heldGrant struct {
	until       time.Time
	predictions map[*reported]store.Prediction
}

func (h *heldGrant) valid(now time.Time) bool { return h != nil && !now.After(h.until) }

// bookLocked books c's turn and waits for it, with the lock released. It leaves c
// ready to rejoin the queue, with a grant if all went well.
func (g *Governor) bookLocked(ctx context.Context, now time.Time, c *call) time.Time {
	s := c.scope
	defer func() {
		s.shared.booking--
		c.state = between
	}()
	s.shared.lapse(s, c)
	limits := append([]*reported(nil), s.limits...)
	grant, now := g.askStoreLocked(now, s, c)
	s.shared.contended = grant.Wait > 0
	if grant.Booked {
		c.grant = &heldGrant{until: now.Add(grant.Wait + grantLifetime), predictions: make(map[*reported]store.Prediction)}
		for i, l := range limits {
			c.grant.predictions[l] = grant.Predictions[i]
		}
	}
	if grant.Wait == 0 || grant.Pause > 0 {
		return now // the queue waits out a pause
	}
	if c.refusal = s.tooLong(now, c, grant.Wait, bindingFleet); c.refusal != nil {
		return now
	}
	if grant.Wait >= longWait {
		s.noteLocked(zerolog.InfoLevel, "calls are waiting", bindingFleet, grant.Wait)
	}

	g.unlock()
	sleep(ctx, grant.Wait)
	now = g.lock()
	if grant.Booked && grant.Wait > confirmAfter && ctx.Err() == nil && !g.fleet.down {
		_, now = g.askStoreLocked(now, s, nil)
	}
	return now
}

// tellFleet passes on news that should not wait for the next call.
func (g *Governor) tellFleet(s *scope) {
	now := g.lock()
	defer g.unlock()
	if s.shared.urgent() {
		_, now = g.askStoreLocked(now, s, nil)
		s.pumpLocked(now, nil)
	}
}

// askStoreLocked exchanges news with the Store and books c, if given, with the
// lock released. While the Store is down, the process keeps to its last share.
func (g *Governor) askStoreLocked(now time.Time, s *scope, c *call) (store.Grant, time.Time) {
	f := g.fleet
	b := s.bookingLocked(now, c)
	b.Process = f.process
	if !f.down || !now.Before(f.retryAt) {
		f.retryAt = now.Add(storeRetry)
		g.unlock()
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		grant, err := f.store.Book(ctx, b)
		cancel()
		now = g.lock()
		if err == nil && (!grant.Booked || len(grant.Predictions) == len(b.Buckets)) {
			if f.down {
				f.down, f.fallback = false, nil
				s.noteLocked(zerolog.WarnLevel, "the shared store is back", bindingFleet, 0)
			}
			s.hearLocked(now, b, grant)
			return grant, now
		}
		if f.retryAt = now.Add(storeRetry); !f.down {
			f.down, f.fallback = true, new(store.Memory)
			s.noteLocked(zerolog.WarnLevel, "the shared store is down; keeping to this process's share", bindingFleet, 0)
		}
	}

	grant, _ := f.fallback.Book(context.Background(), s.shared.ownShare(b)) // a Memory never fails
	clear(grant.Predictions)
	grant.Pause = 0
	return grant, now
}
