// Package dispatch decides when each call leaves. It keeps the scopes and their
// queues, asks their accounts how long the next call should wait, and sets a timer
// for that. Every answer and settlement asks again, so that nobody polls.
//
// Only Recall and Flush block. Each other method takes the one lock and returns, and
// [Dispatcher.Next] tells its caller when to sleep and when to ask the store.
package dispatch

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/fleet"
	"github.com/pacer/pacer/governor/internal/keep"
	"github.com/pacer/pacer/governor/internal/queue"
)

// Options are a Dispatcher's settings, checked and with no field left to a default.
type Options struct {
	Limits      account.PerMinute
	ModelLimits map[string]account.PerMinute
	Tenants     map[string]queue.Terms
	Reserve     float64
	MaxQueue    int
	MaxInFlight int
	MaxPause    time.Duration
	Observe     bool         // every call leaves at once
	Shared      bool         // turns are booked in a store
	Places      *keep.Places // where memories are saved, or nil
	Logger      zerolog.Logger

	MaxScopeInFlight int // or zero, for a share that depends on what is free
}

// Dispatcher is safe for concurrent use. While idle it owns no goroutine.
type Dispatcher struct {
	options Options
	epoch   time.Time
	seed    uint64
	ceiling *gate            // nil if nothing is declared
	byModel map[string]*gate // fixed after New

	// One lock serves all scopes, because declared limits and the caps span them.
	mu       sync.Mutex
	scopes   map[Key]*scope
	latest   *scope            // the one last entered, which saves most calls a hash of four strings
	idle     queue.List[scope] // longest idle first
	memories memories
	routes   *routeTable
	tenants  *queue.Tenants[Call]
	slots    gate
	link     *fleet.Link // nil without a store
	arrivals uint64
	queued   int
	inFlight int
	dropped  Counts // of scopes that are gone
	notes    []note // to log once the lock is released

	longest                      *scope // the one that had the longest queue, or nil
	longestWas                   int    // that length, which no queue has passed since
	slotsLoggedAt, queueLoggedAt time.Time
}

// note is a log entry that waits for the lock to be released.
type note struct {
	level   zerolog.Level
	key     Key
	message string
	cause   string
	raise   string // the setting that would help
	wait    time.Duration
	err     error
}

// New returns a Dispatcher.
func New(options Options) *Dispatcher {
	now := time.Now()
	d := &Dispatcher{
		options: options,
		epoch:   now,
		// Processes differ by when they started, and a simulation repeats itself.
		seed:     uint64(now.UnixNano()),
		memories: newMemories(),
		tenants:  queue.NewTenants[Call](now, options.Tenants),
		scopes:   make(map[Key]*scope),
		ceiling:  newGate(account.NewCeiling(now, "", options.Limits)),
		byModel:  make(map[string]*gate, len(options.ModelLimits)),
	}
	d.routes, _ = simplelru.NewLRU[routeKey, int](maxRoutes, nil) // the size is valid
	for model, limits := range options.ModelLimits {
		d.byModel[model] = newGate(account.NewCeiling(now, model, limits))
	}
	if options.Shared {
		d.link = fleet.NewLink(rand.New(rand.NewPCG(d.seed, 0)))
	}
	return d
}

// lock takes the lock and then reads the clock, so that time never runs backwards
// in the guarded state.
func (d *Dispatcher) lock() time.Time {
	d.mu.Lock()
	return time.Now()
}

func (d *Dispatcher) unlock() {
	notes := d.notes
	d.notes = nil
	d.mu.Unlock()
	for _, n := range notes {
		entry := d.Log(n.level, n.key).Str("cause", n.cause).Err(n.err)
		if n.wait > 0 {
			entry = entry.Stringer("wait", n.wait.Round(time.Millisecond))
		}
		if n.raise != "" {
			entry = entry.Str("raise", n.raise)
		}
		entry.Msg(n.message)
	}
}

// Log starts a log entry about a scope.
func (d *Dispatcher) Log(level zerolog.Level, k Key) *zerolog.Event {
	return d.options.Logger.WithLevel(level).
		Str("host", k.Host).Str("account", k.Account).Str("model", k.Model).Str("endpoint", k.Endpoint)
}

// after runs f with the lock held after a wait, on the given timer or a new one.
func (d *Dispatcher) after(timer **time.Timer, wait time.Duration, f func(now time.Time)) {
	if *timer != nil {
		(*timer).Reset(wait)
		return
	}
	*timer = time.AfterFunc(wait, func() {
		now := d.lock()
		defer d.unlock()
		f(now)
	})
}
