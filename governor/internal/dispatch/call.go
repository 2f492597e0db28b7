package dispatch

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pacer/pacer/governor/internal/account"
	"github.com/pacer/pacer/governor/internal/breaker"
	"github.com/pacer/pacer/governor/internal/cost"
	"github.com/pacer/pacer/governor/internal/fleet"
	"github.com/pacer/pacer/governor/internal/queue"
)

type callState uint8

const (
	between callState = iota // before or after an attempt
	queued
	booking // its turn in the store
	inFlight
	ended
)

// Call is one request, over all of its attempts. Set the exported fields before its
// first. From then on the Dispatcher's lock guards the rest, though its own goroutine
// may use its methods between attempts.
type Call struct {
	Key      Key
	Route    Route
	Pool     *Choice // nil unless Key is that of a pool's queue. It becomes that of each attempt's member.
	Model    string  // whose declared limits apply, whatever the Key says
	Load     cost.Load
	Request  breaker.Request // nil if it cannot be told from others
	Lane     int
	Tenant   string
	Since    time.Time     // its place in the queue, which retries keep; zero means its arrival
	Deadline time.Time     // or zero
	MaxWait  time.Duration // in all, if positive
	// Committed is set if nobody can cancel it, so that those behind it are sure to wait for it.
	Committed bool

	state    callState
	recalled bool // its scope has been looked up
	resting  bool // before a retry
	probe    bool // of an open breaker

	home     *scope   // of its Key
	scope    *scope   // its home, or the part of that which its Route draws on, or its member's
	gates    [4]*gate // declared for its model, for all traffic and for its seat in a pool, or nil
	arrival  uint64   // settles ties in Since
	tenant   *tenant  // nil until it first asks for a turn
	fare     queue.Fare
	place    queue.Place[Call]
	wake     chan struct{} // made when it first has to wait
	refusal  *Refusal
	queuedAt time.Time
	leftAt   time.Time     // unlike its flight's SentAt, never moved
	waited   time.Duration // before the present attempt
	forecast Forecast
	attempts int32
	searches int32           // of those, the ones that our own search for a limit got refused
	turn     *fleet.Turn     // nil without a store
	flight   *account.Flight // nil unless it is in flight, so that waiting takes little memory

	cause, attemptCause cause
	heldBefore          holdTimes // of its queue, as it joined
	bookingAt           time.Time // since when its wait for the store is not counted
	cappedBy            string    // the limit of its tenant that has set it aside
}

var flights = sync.Pool{New: func() any { return new(account.Flight) }}

func (c *Call) goesBefore(other *Call) bool {
	return cmp.Or(c.Since.Compare(other.Since), cmp.Compare(c.arrival, other.arrival)) < 0
}

func (c *Call) ceilings() [4]*account.Ceiling {
	return [...]*account.Ceiling{c.gates[0].limits(), c.gates[1].limits(), c.gates[2].limits(), c.gates[3].limits()}
}

// endRestLocked notes that a call is no longer waiting to be retried, if it was.
func (c *Call) endRestLocked() {
	if c.resting {
		c.resting = false
		c.scope.resting--
	}
}

func (c *Call) signal() {
	select {
	case c.wake <- struct{}{}:
	default: // it is not asleep, or has been signalled already
	}
}

// latest returns the last instant at which the present attempt may leave, or zero.
func (c *Call) latest() time.Time {
	if c.MaxWait <= 0 {
		return c.Deadline
	}
	end := c.queuedAt.Add(c.MaxWait - c.waited)
	if !c.Deadline.IsZero() && c.Deadline.Before(end) {
		return c.Deadline
	}
	return end
}

func (c *Call) isImpatient() bool { return !c.Deadline.IsZero() || c.MaxWait > 0 }

// Attempts returns how often the call has been sent.
func (c *Call) Attempts() int { return int(c.attempts) }

// Searches returns how many of its attempts were refused by a server that has served
// others, in our search for its limit.
func (c *Call) Searches() int { return int(c.searches) }

// IsProbe reports whether the attempt in flight tests an open breaker.
func (c *Call) IsProbe() bool { return c.probe }

// SentAt returns when the attempt in flight left.
func (c *Call) SentAt() time.Time { return c.flight.SentAt }

// Waited returns how long the call has waited in all, up to its latest attempt.
func (c *Call) Waited() time.Duration { return c.waited }

// Rest counts a wait outside the queue towards MaxWait.
func (c *Call) Rest(d time.Duration) { c.waited += d }

// BackOff notes that the call sleeps before its next attempt.
func (c *Call) BackOff(d time.Duration) { c.cause.add(ReasonRetry, d) }

// Jitter returns a number from 0 to below 1 that differs between calls, attempts and processes.
func (c *Call) Jitter() float64 {
	return rand.New(rand.NewPCG(c.scope.d.seed^uint64(c.attempts), c.arrival)).Float64()
}
