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
	roundTrip time.Duration // of the last try

	accounts map[string]*membership
	sweptAt  time.Time
}

// membership is this process's place among those that use one account.
type membership struct {
	processes int       // as last heard; zero if this process is not among them
	heardAt   time.Time // of the last answer
	lastTurn  time.Time
	own       *store.Memory // holds this process's share while the Store books nothing

	joinedAt time.Time
	opening  int // turns booked within a Recovery of joining
	owed     int // calls to charge the declared limits again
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
		sent := m.withDebt(b)
		if m.own != nil && f.failedAt.After(m.heardAt) {
			sent.Away = now.Sub(f.failedAt) + 1
		}
		grant, answered, now = g.reachStoreLocked(now, s, sent)
	}
	if answered {
		m.heardAt = now
		s.hearLocked(now, grant)
	}
	if answered && grant.Outcome != store.Recovering {
		m.noteTurn(now, b)
		m.processes, m.own = grant.Processes, nil
	} else {
		if answered && grant.Processes > m.processes {
			m.processes = 0 // the others' shares leave this process out
		}
		if rate := s.shared.pace.At(s.shared.pace.age); rate > 0 {
			b.Buckets = append(b.Buckets, pacedBucket("inferred", rate, 1))
		}
		grant = m.bookOwnShare(now, b)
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

	f.roundTrip = min(now.Sub(start), storeTimeout)
	switch {
	case err != nil && !f.down:
		s.noteLocked(zerolog.WarnLevel, "the shared store is down; keeping to this process's share", bindingFleet, 0)
	case err == nil && f.down:
		s.noteLocked(zerolog.WarnLevel, "the shared store is back", bindingFleet, 0)
	}
	if f.down = err != nil; f.down {
		f.failedAt, f.retryAt = now, now.Add(max(storeRest*f.roundTrip, minStoreRest))
	}
	return grant, !f.down, now
}

// noteTurn records a booking that the Store has answered.
func (m *membership) noteTurn(now time.Time, b store.Booking) {
	if b.Ask == "" || m.own != nil {
		return
	}
	if m.owed = 0; now.Sub(m.joinedAt) < store.Recovery {
		m.opening++
	}
}

// withDebt charges the declared limits in b for calls that the Store did not space.
func (m *membership) withDebt(b store.Booking) store.Booking {
	if m.owed > 0 && m.own == nil && b.Ask != "" {
		b.Buckets = slices.Clone(b.Buckets)
		for i, declared := range b.Buckets {
			if declared.AccountWide {
				b.Buckets[i].Extra += float64(m.owed) * declared.Cost
			}
		}
	}
	return b
}

// bookOwnShare answers b from this process's part of each bucket, spent evenly.
func (m *membership) bookOwnShare(now time.Time, b store.Booking) store.Grant {
	if m.own == nil {
		// On their own shares all may send at once, and a process that has just joined
		// an empty Store has taken the others' shares too.
		if m.own, m.owed = new(store.Memory), 1; now.Sub(m.joinedAt) < 2*store.Recovery {
			m.owed += m.opening
		}
	}
	share := strangerShare
	if m.processes > 0 {
		share = memberShares / float64(m.processes)
	}
	b = store.Booking{Account: b.Account, Scope: b.Scope, Ask: b.Ask, Patience: b.Patience, Buckets: slices.Clone(b.Buckets)}
	b.Buckets = slices.DeleteFunc(b.Buckets, func(whole store.Bucket) bool { return whole.Name == openingName })
	for i, whole := range b.Buckets {
		b.Buckets[i] = store.Bucket{
			Name: whole.Name, AccountWide: whole.AccountWide, Cost: whole.Cost, Extra: whole.Extra,
			Rate: whole.Rate * share, Size: whole.Rate * share * storeTimeout.Seconds(), // makes up for a try that hangs
			// A process earns its first call, and a random part more so that not all send at once.
			Level: -whole.Cost * (1 + mathrand.Float64()/2),
		}
	}
	grant, _ := m.own.Book(context.Background(), b)
	grant.Predictions, grant.Epoch = nil, ownEpoch
	return grant
}
