package dispatch

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/breaker"
	"github.com/pacer/pacer/governor/internal/fleet"
	"github.com/pacer/pacer/governor/internal/provider"
	"github.com/pacer/pacer/governor/internal/queue"
)

const (
	// A scope without calls is dropped after scopeLifetime, or sooner if there are more
	// than maxIdleScopes such. What it has learnt is kept.
	scopeLifetime = 10 * time.Minute
	maxIdleScopes = 4096
)

// Key names a set of calls that share their limits and their queue.
type Key struct{ Host, Account, Model, Endpoint string }

// scope is one Key's account and queue. The Dispatcher's lock guards all of it.
type scope struct {
	d       *Dispatcher
	key     Key
	account *account.Account
	breaker breaker.Breaker
	fleet   *fleet.Scope // nil without a store
	counts  Counts
	recent  recentUse
	failure LastFailure
	save    saveState
	family  *family  // nil until a call with a Route comes
	scouts  bool     // it is the part in which new routes find their limits
	seats   *seats   // nil unless it is the queue of a pool
	pools   []*scope // the queues that it has a seat in

	readAt atomic.Int64 // the time since the epoch from which a reading is wanted; it needs no lock

	calls      int // waiting, in flight or between attempts
	resting    int // between attempts, and not yet back in a queue
	unanswered int // sent since the server last served one
	idle       queue.Link[scope]
	idleSince  time.Time

	queue     queue.Calls[Call]
	backlog   backlog
	impatient int // waiting calls with a deadline or a longest wait
	timer     *time.Timer
	reason    string // that the head of the queue waits for
	holds     holds
	loggedAt  time.Time

	gate     *gate // the one that it waits at
	turn     queue.Place[scope]
	turnLane int
}

// enterLocked returns the scope for key, and keeps it until leaveLocked.
func (d *Dispatcher) enterLocked(now time.Time, key Key) *scope {
	s := d.latest
	if s == nil || s.key != key {
		if s = d.scopes[key]; s == nil {
			d.dropIdleLocked(now)
			s = d.newScopeLocked(now, key)
			d.scopes[s.key] = s
		}
		d.latest = s
	}
	if s.calls++; s.idle.Listed() {
		d.idle.Remove(&s.idle)
	}
	return s
}

func (d *Dispatcher) newScopeLocked(now time.Time, key Key) *scope {
	key.Host = strings.Clone(key.Host) // or it would keep the whole URL, query and all
	options := account.Options{
		Sharing:        bucket.Sharing{Reserve: d.options.Reserve, Managed: d.link != nil},
		ReservesOutput: provider.For(key.Host).ReservesOutput,
		Declared:       d.ceiling != nil || d.byModel[key.Model] != nil,
		Unpaced:        d.options.Observe,
	}
	s := &scope{d: d, key: key}
	s.openAccountLocked(now, options)
	if d.link != nil {
		s.fleet = d.link.Scope(fleet.Names(key), s.account, d.options.Reserve)
	}
	return s
}

func (d *Dispatcher) leaveLocked(now time.Time, s *scope) {
	if s.calls--; s.calls == 0 {
		s.idleSince = now
		d.idle.PushBack(&s.idle, s)
	}
}

func (d *Dispatcher) dropIdleLocked(now time.Time) {
	const maxSpared = 64 // or paused scopes could fill memory
	for n, spared := d.idle.Len(), 0; n > 0 && d.idle.Len() > 0; n-- {
		s := d.idle.Front()
		crowded := d.idle.Len() > maxIdleScopes
		if !crowded && now.Sub(s.idleSince) < scopeLifetime {
			return
		}
		if d.idle.Remove(&s.idle); len(s.pools) > 0 {
			continue // until they are dropped
		}
		if s.seats != nil {
			s.unseatLocked()
			n += len(s.seats.all)
		}
		if !s.account.PausedUntil(now).IsZero() && (!crowded || spared < maxSpared) {
			s.idleSince, spared = now, spared+1 // a pause must outlast its callers
			d.idle.PushBack(&s.idle, s)
			continue
		}
		s.retireLocked(now)
		d.dropped.add(s.counts)
		delete(d.scopes, s.key)
		d.latest, d.longest = nil, nil
	}
}

func (s *scope) noteLocked(level zerolog.Level, message, cause string, wait time.Duration) {
	s.d.notes = append(s.d.notes, note{level: level, key: s.key, message: message, cause: cause, wait: wait})
}
