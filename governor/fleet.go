package governor

import (
	"context"
	"crypto/rand"
	"maps"
	mathrand "math/rand/v2"
	"slices"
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

	// Without the Store, the processes that it had counted divide memberShares of
	// each limit. The rest is for those that it had not: each takes strangerShare.
	memberShares  = 0.9
	strangerShare = 0.05
)

// fleet is a Governor's link to its Store. The Governor's lock guards it.
type fleet struct {
	store   store.Store
	process string

	down      bool
	retryAt   time.Time
	failedAt  time.Time
	roundTrip time.Duration // of the last answer

	accounts map[string]*membership
	sweptAt  time.Time
}

// membership is this process's place among those that use one account.
type membership struct {
	processes int       // as last heard; zero if this process is not among them
	heardAt   time.Time // of the last answer
	lastTurn  time.Time
	own       *store.Memory // holds this process's share while the Store books nothing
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
		m = &membership{lastTurn: now}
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
		_, now = g.askStoreLocked(now, s, s.newsLocked(now, &load{}))
		s.pumpLocked(now, nil)
	}
}

// ownEpoch marks a grant from the process's own share.
const ownEpoch = -1

// askStoreLocked sends b to the Store, with the lock released. While the Store is
// down or recovering, the answer comes from the process's own share.
func (g *Governor) askStoreLocked(now time.Time, s *scope, b store.Booking) (store.Grant, time.Time) {
	f := g.fleet
	m := f.membership(now, b.Account)
	b.Process, b.Fleet = f.process, m.processes

	var grant store.Grant
	var answered bool
	if !f.down || !now.Before(f.retryAt) {
		sent := b
		if m.own != nil && f.failedAt.After(m.heardAt) {
			sent.Away = now.Sub(f.failedAt) + 1
		}
		grant, answered, now = g.reachStoreLocked(now, s, sent)
	}
	if answered {
		m.heardAt = now
		s.hearLocked(now, b, grant)
	}
	if answered && grant.Outcome != store.Recovering {
		if m.own != nil {
			s.shared.repay = true
		}
		m.processes, m.own = grant.Processes, nil
	} else {
		grant = m.bookOwnShare(b)
	}

	turn := now
	if grant.Outcome != store.TooLate {
		turn = now.Add(grant.Wait)
	}
	if turn.After(m.lastTurn) {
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
	if err != nil {
		g.log(zerolog.DebugLevel, s.key).Err(err).Msg("the shared store failed")
	}
	now = g.lock()

	took := min(now.Sub(start), storeTimeout)
	switch {
	case err != nil && !f.down:
		s.noteLocked(zerolog.WarnLevel, "the shared store is down; keeping to this process's share", bindingFleet, 0)
	case err == nil && f.down:
		s.noteLocked(zerolog.WarnLevel, "the shared store is back", bindingFleet, 0)
	}
	if f.down = err != nil; f.down {
		f.failedAt, f.retryAt = now, now.Add(max(storeRest*took, minStoreRest))
	} else {
		f.roundTrip = took
	}
	return grant, !f.down, now
}

// bookOwnShare answers b from this process's part of each bucket, spent evenly.
func (m *membership) bookOwnShare(b store.Booking) store.Grant {
	if m.own == nil {
		m.own = new(store.Memory)
	}
	share := strangerShare
	if m.processes > 0 {
		share = memberShares / float64(m.processes)
	}
	b.Cold, b.Pause, b.Fleet, b.Buckets = 0, 0, 0, slices.Clone(b.Buckets)
	for i, whole := range b.Buckets {
		own := pacedBucket(whole.Name, whole.Rate*share, whole.Cost)
		own.AccountWide, own.Extra = whole.AccountWide, whole.Extra
		// A process earns its first call, and a random part more so that not all send at once.
		own.Level = -own.Cost * (1 + mathrand.Float64()/2)
		b.Buckets[i] = own
	}
	b.Buckets = slices.DeleteFunc(b.Buckets, func(own store.Bucket) bool { return own.Cost == 0 && own.Extra == 0 })
	grant, _ := m.own.Book(context.Background(), b)
	grant.Predictions, grant.Epoch = nil, ownEpoch
	return grant
}
