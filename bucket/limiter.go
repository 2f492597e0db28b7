// Package bucket is a client's model of a server's rate limits.
//
// Every kind of limit is a [Limiter]: [Reported] follows one that headers show,
// [Hidden] searches for one that only refusals show, [Declared] keeps to one that
// the user gave, [Slots] to a cap on calls in flight, [Pause] to a wait that the
// server asked for. [Ramp] keeps calls from outrunning their refusals, and [Brake]
// ends a storm of them.
//
// Everything here is arithmetic on an instant passed in: nothing sleeps, reads
// the clock or is safe for concurrent use. docs/design.md has the glossary.
package bucket

import (
	"time"

	"github.com/pacer/pacer/headers"
)

// Limiter is a model of one limit.
type Limiter interface {
	// Wait says how long a call should wait. It changes nothing.
	Wait(now time.Time, c *Cost) Delay
	// Apply takes in what has happened. It does not keep the event.
	Apply(*Event)
	// State describes the limit, for display and for remembering.
	State(now time.Time) State
}

// Forever is the longest wait. It means "until something else happens".
const Forever = 365 * 24 * time.Hour

// Delay is how long a call should wait. Any event may change it.
type Delay struct {
	// For is the expected wait, margins and guesses included. Zero lets the call go.
	For time.Duration
	// AtLeast is how long facts alone hold back [Cost.Sure]. Only it may fail a call.
	AtLeast time.Duration
	// Reason names the limit or state that holds the call.
	Reason string
}

// The reasons that are not the name of a limit.
const (
	ReasonPause       = "pause"
	ReasonDailyLimit  = "daily limit"
	ReasonFirstAnswer = "first answer"
	ReasonRamp        = "ramp-up"
	ReasonBrake       = "refusals"
	ReasonHidden      = "inferred limit"
	ReasonSlots       = "concurrency"
)

// Extend makes d cover another limit's delay too.
func (d *Delay) Extend(other Delay) {
	if max(other.For, other.AtLeast) > max(d.For, d.AtLeast) {
		d.Reason = other.Reason
	}
	d.For, d.AtLeast = max(d.For, other.For), max(d.AtLeast, other.AtLeast)
}

// Cost is what one call draws on a limit.
type Cost struct {
	Amount   float64 // in the limit's unit
	Held     float64 // the part of Amount that is a guess at output, to be settled
	Reserved bool    // the server takes Held on admission too, and refunds the unused part
	Unproven bool    // the server may not count Held at all
	Error    float64 // by what share of itself an estimate like this may be low

	Sure      float64 // what the call is certain to draw
	SureAhead float64 // the same for calls that are certain to go before it
	Behind    int     // calls that wait behind it

	Input, Output float64 // expected tokens, for a limit whose unit is still unknown
}

// EventKind says what has happened.
type EventKind uint8

// An attempt is Sent, then Answered, Refused or Withdrawn, and then Settled. An error
// in the body of an answer makes it Refused after all.
const (
	Sent      EventKind = iota
	Answered            // the server took the call
	Refused             // the server turned it down for its rate
	Withdrawn           // the server never saw it, or did not count it
	Settled             // it has ended
	Woken               // a wait that a limiter asked for is over
	Held                // another limit will hold calls back for Event.Hold
	Sighted             // others have started together with us: Event.Rivals of them
	Repriced            // calls are costed by another rule from now on
)

// Event is something that happened. Fields that do not apply are zero.
type Event struct {
	Kind   EventKind
	At     time.Time
	Ticket *Ticket // this limiter's record of the attempt

	Cost     Cost // Sent
	Waited   bool // Sent: it did not go on arrival
	Unheeded bool // Sent: an observer let it go against the search's advice, so it tests nothing

	Reading *headers.Limit // Answered, Refused: what the headers say of this limit, if anything
	AtEnd   bool           // the reading is from when the call ended, output included
	Sampled bool           // it is scaled up from one of several deployments, and too rough to show company
	Refusal Refusal        // Refused

	Input, Output float64       // Settled: the tokens that it used
	Hold          time.Duration // Held
	Rivals        float64       // Sighted

	Outlook Outlook
}

// Refusal is what is known about why the server refused a call.
type Refusal struct {
	First     bool // of an episode: the refusals of calls that were on their way together
	Dry       int  // episodes in a row, this one included, with no call getting through in between
	Explained bool // a limit that we follow had run out, so nothing is hidden
	Blamed    bool // and it is this one
	ByOthers  bool // it was mostly others who spent it
	Stray     bool // the search for a hidden limit suspects that it came at random
	Daily     bool // a quota for the day is spent

	Hint    time.Duration // the wait that the server asked for
	Binding bool          // the hint is to be obeyed, not only learnt from

	// What the server says ran out.
	Unit   headers.Unit
	Size   float64
	Window time.Duration
}

// Outlook is what an account's limiters know together.
type Outlook struct {
	Lag   time.Duration // that a refusal takes to come back
	Shown [2]float64    // calls and tokens a second that the headers allow, or 0
	Rate  float64       // calls a second that all known limits allow, or 0
	Room  float64       // calls that the headers show room for, or 0
}

// Ticket ties later events to the state in which their attempt was sent.
type Ticket struct {
	point
	cost          Cost
	read, settled bool
	checks        bool // whether a pause still holds

	// Counted is what the server counted between the reading before and this
	// attempt's, where that can be told.
	Counted headers.Optional[float64]
	// Extra is what settling added to the attempt's charge.
	Extra float64
}

// Amount returns what the attempt was charged when it was sent.
func (t *Ticket) Amount() float64 { return t.cost.Amount }

// Kind is the algorithm behind a limit.
type Kind string

// The kinds of limit that can be told apart.
const (
	Continuous     Kind = "bucket"          // refills steadily; GCRA is the same
	FixedWindow    Kind = "fixed window"    // all quota returns at the window's end
	SlidingWindow  Kind = "sliding window"  // each charge returns one window later
	SlidingCounter Kind = "sliding counter" // the last window's count fades over this one
	Concurrency    Kind = "concurrency"     // a slot returns when its call ends
)

// State describes a limit at one instant. Kind is empty if no limit is in force.
type State struct {
	Name   string        `json:"name,omitempty"`
	Unit   headers.Unit  `json:"unit,omitempty"`
	Kind   Kind          `json:"kind,omitempty"`
	Size   float64       `json:"size,omitempty"`
	Stated bool          `json:"stated,omitempty"` // the server gave the size
	Level  float64       `json:"level,omitempty"`  // what is left; negative in debt
	Window time.Duration `json:"window,omitempty"` // in which the whole size returns

	// Edge is the end of a window, if windows follow each other by the clock.
	Edge time.Time `json:"edge,omitzero"`
	// Company is what others seem to spend on the limit for each unit that we do.
	Company float64 `json:"company,omitempty"`
	// Until is the end of a pause.
	Until time.Time `json:"until,omitzero"`
}

// Rate returns how much of the limit returns in a second, on average.
func (s State) Rate() float64 { return s.Size / s.Window.Seconds() }
