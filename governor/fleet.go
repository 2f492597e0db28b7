package governor

import (
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/store"
)

const (
	storeTimeout = 500 * time.Millisecond

	// A Store that has failed is left alone for this many times as long as the
	// failure took, which keeps the next try within a [store.Recovery].
	storeRest    = 4
	minStoreRest = 100 * time.Millisecond
)

// fleet is a Governor's link to its Store. The Governor's lock guards it.
type fleet struct {
	store   store.Store
	process string

	down      bool
	retryAt   time.Time
	failedAt  time.Time
	roundTrip time.Duration // of the last try

	accounts map[string]*membership
	sweptAt  time.Time
}

func newFleet(s store.Store) *fleet {
	return &fleet{store: s, process: rand.Text(), accounts: make(map[string]*membership)}
}

func (f *fleet) membership(now time.Time, account string) *membership {
	if now.Sub(f.sweptAt) > store.Lifetime {
		f.sweptAt = now
		maps.DeleteFunc(f.accounts, func(_ string, m *membership) bool { return now.Sub(m.lastTurn) > scopeLifetime })
	}
	m := f.accounts[account]
	if m == nil {
		m = &membership{lastTurn: now, joinedAt: now}
		f.accounts[account] = m
	}
	if m.own == nil && now.Sub(m.lastTurn) > store.Presence-store.Recovery {
		m.processes = 0
	}
	return m
}

// tellFleet passes on news that should not wait for the next call.
func (g *Governor) tellFleet(s *scope) {
	now := g.lock()
	defer g.unlock()
	if s.shared.urgent() {
		_, now = g.askStoreLocked(now, s, s.newsLocked(now))
		s.pumpLocked(now, nil)
	}
}

// askStoreLocked sends b to the Store, with the lock released. While the Store is
// down or recovering, the answer comes from the process's own share.
func (g *Governor) askStoreLocked(now time.Time, s *scope, b store.Booking) (store.Grant, time.Time) {
	f := g.fleet
	m := f.membership(now, b.Account)
	b.Process, b.Fleet = f.process, m.processes
	if m.own != nil && f.failedAt.After(m.heardAt) {
		b.Away = max(now.Sub(f.failedAt), 1)
	}
	m.repay(&b)

	var grant store.Grant
	var answered bool
	if !f.down || !now.Before(f.retryAt) {
		grant, answered, now = g.reachStoreLocked(now, s, b)
	}
	if answered {
		m.hear(now, b, grant)
		s.hearLocked(now, grant)
	}
	if !answered || grant.Outcome == store.Recovering {
		if rate := s.shared.pace.At(s.shared.pace.age); rate > 0 {
			b.Buckets = append(b.Buckets, pacedBucket("inferred", rate, 1))
		}
		grant = m.bookOwnShare(now, b, answered)
	}
	if turn := now.Add(grant.Wait); grant.Outcome != store.TooLate && turn.After(m.lastTurn) {
		m.lastTurn = turn
	}
	return grant, now
}

// reachStoreLocked makes one round trip, with the lock released.
func (g *Governor) reachStoreLocked(start time.Time, s *scope, b store.Booking) (_ store.Grant, answered bool, now time.Time) {
	f := g.fleet
	f.retryAt = start.Add(storeTimeout) // one call at a time tries a Store that is down
	g.unlock()
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	grant, err := f.store.Book(ctx, b)
	cancel()
	now = g.lock()

	f.roundTrip = min(now.Sub(start), storeTimeout)
	switch {
	case err != nil && !f.down:
		const message = "the shared store is down; keeping to this process's share"
		g.events = append(g.events, event{level: zerolog.WarnLevel, scope: s.key, message: message, cause: bindingFleet, err: err})
	case err == nil && f.down:
		s.noteLocked(zerolog.WarnLevel, "the shared store is back", bindingFleet, 0)
	}
	if f.down = err != nil; f.down {
		f.failedAt, f.retryAt = now, now.Add(max(storeRest*f.roundTrip, minStoreRest))
	}
	return grant, !f.down, now
}
