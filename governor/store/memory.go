package store

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/pacer/pacer/bucket"
)

// Memory is a Store for governors in one process. A governor also falls back on
// one while its own Store is down. The zero Memory is ready for use.
type Memory struct {
	mu      sync.Mutex
	spaces  map[spaceKey]*space
	sweptAt time.Time
}

type spaceKey struct{ account, scope string }

// space is the state of a scope, or of a whole account.
type space struct {
	buckets     map[string]*shared
	processes   map[string]time.Time // until when each is present
	warm        bool
	coldUntil   time.Time
	pausedUntil time.Time
	refusals    int
	expires     time.Time
}

type shared struct {
	Bucket
	ledger            *bucket.Bucket
	bookedUntil       time.Time
	expires           time.Time
	serial, seenUntil float64
	corrected         float64
}

// Book implements [Store].
func (m *Memory) Book(_ context.Context, b Booking) (Grant, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.Sub(m.sweptAt) > Lifetime {
		m.sweptAt = now
		maps.DeleteFunc(m.spaces, func(_ spaceKey, s *space) bool { return !s.expires.After(now) })
	}
	account, scope := m.space(now, spaceKey{account: b.Account}), m.space(now, spaceKey{b.Account, b.Scope})

	costs := make(map[*shared]float64)
	maps.DeleteFunc(scope.buckets, func(_ string, s *shared) bool { return !s.expires.After(now) })
	for _, s := range scope.buckets {
		costs[s] = b.Costs[s.Unit]
	}
	named := make([]*shared, len(b.Buckets))
	for i, given := range b.Buckets {
		home := scope
		if given.AccountWide {
			home = account
		}
		named[i] = home.update(now, given)
		costs[named[i]] = given.Cost
	}

	scope.warm = scope.warm || !b.Cold
	scope.pausedUntil = later(scope.pausedUntil, now.Add(b.Pause))
	if b.Refused {
		scope.refusals++
	}
	g := Grant{Pause: scope.pausedUntil.Sub(now), Refusals: scope.refusals}
	g.Wait = g.Pause
	if !scope.warm && b.Call {
		g.Wait = max(g.Wait, scope.coldUntil.Sub(now))
	}
	if g.Booked = b.Call && g.Wait == 0; g.Booked {
		scope.coldUntil = now.Add(ColdGap)
		g.Wait = book(now, costs).Sub(now)
		for _, s := range named {
			g.Predictions = append(g.Predictions, Prediction{s.serial, s.ledger.Level(now), s.corrected})
		}
	}

	until := now.Add(g.Wait)
	account.processes[b.Process] = later(account.processes[b.Process], until.Add(Presence))
	maps.DeleteFunc(account.processes, func(_ string, present time.Time) bool { return !present.After(now) })
	g.Processes = len(account.processes)
	account.expires, scope.expires = later(account.expires, until.Add(Lifetime)), later(scope.expires, until.Add(Lifetime))
	return g, nil
}

func (m *Memory) space(now time.Time, key spaceKey) *space {
	if m.spaces == nil {
		m.spaces = make(map[spaceKey]*space)
	}
	s := m.spaces[key]
	if s == nil || !s.expires.After(now) {
		s = &space{buckets: make(map[string]*shared), processes: make(map[string]time.Time)}
		m.spaces[key] = s
	}
	return s
}

func (sp *space) update(now time.Time, b Bucket) *shared {
	s := sp.buckets[b.Name]
	if s == nil {
		s = &shared{ledger: bucket.New(now, b.Size, b.Rate)}
		s.ledger.Charge(now, b.Size-b.Level)
		sp.buckets[b.Name] = s
	}
	s.Bucket, s.expires = b, later(now, s.bookedUntil).Add(Lifetime)
	s.ledger.Resize(now, b.Size, b.Rate)
	s.ledger.Charge(now, b.Extra)
	if b.Seen.Serial > s.seenUntil && b.Seen.Serial <= s.serial {
		miss := b.Remaining - b.Seen.Level - (s.corrected - b.Seen.Corrected)
		if miss > 0 {
			miss /= 4 // good news may only be calls that arrived out of order
		}
		s.ledger.Charge(now, -miss)
		s.corrected, s.seenUntil = s.corrected+miss, b.Seen.Serial
	}
	return s
}

// book charges every bucket at the first instant at which all have room.
func book(now time.Time, costs map[*shared]float64) time.Time {
	at := now
	for s, cost := range costs {
		if cost <= 0 {
			continue
		}
		var need float64
		if !s.Paced {
			need = min(s.Floor+cost, s.Size)
		}
		at = later(at, later(now, s.bookedUntil).Add(s.ledger.Wait(now, need)))
	}
	for s, cost := range costs {
		if cost > 0 {
			s.ledger.Charge(at, cost)
			s.bookedUntil = at
			s.serial++
		}
	}
	return at
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
