package bucket

import (
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	// The opening is what goes before anything is known: so little that the smallest
	// paid tiers take it, and that the free ones refuse no more than five calls.
	openingCalls = 8
	// OpeningTokens is the most input that the opening holds.
	OpeningTokens = 15_000

	// openingSilence is how many seconds the first answer is awaited. A refusal would
	// have come back sooner, so the opening was admitted.
	openingSilence = 1.1
	// A small backlog waits longer, as long as it has left by then. Only an answer can
	// show that a whole fleet has started with us.
	backlogGone = 2.15 // seconds

	firstPace = 40.0 // calls a second after the opening

	// Each call that the ramp holds back raises its pace by this many calls a second,
	// so the pace grows by that share of itself every second. Headers make hidden
	// limits less likely.
	blindGrowth = 0.3
	// The more calls the server has taken, the less a few refusals weigh. So growth
	// rises by one for this many calls a second, up to mostGrowth.
	growthPace  = 250.0
	mostGrowth  = 1.5
	shownGrowth = 4.0

	// Once the server has refused a call, about strayCalls calls and strayShare of those
	// that it has lately taken may be on their way when the next one comes back.
	strayCalls = 1.2
	strayShare = 0.03

	headroom     = 2.0      // times the rate of the known limits, so that those bind and not the ramp
	highestRate  = 500.0    // calls a second, of the largest tiers
	trustedShare = 1.0 / 12 // of the room in the first headers goes in a second,
	trustedPace  = 400.0    // but no more calls than this
	lateTimer    = 0.002    // seconds of credit for a backlog, so that timers do not lower the pace
)

type rampState uint8

const (
	opening  rampState = iota // nothing has been heard
	climbing                  // no call has been refused
	careful                   // one has
	trusting                  // the user has declared the limits, and none has been refused
)

// Ramp keeps calls from outrunning their refusals: whatever the other models get
// wrong, few calls are on their way when the first refusal comes back. It has no
// ceiling. The zero Ramp is for a server of which nothing is known.
type Ramp struct {
	clock
	state  rampState
	pacer  pacer
	pace   float64 // calls a second
	growth float64
	burst  float64 // calls that may go together after a lull

	inFlight      float64
	taken         float64 // calls that were not refused, in about the last minute
	openedAt      float64
	calls, tokens float64 // of the opening
	answers       int
	shown         bool // headers have shown room
	vast          bool // the known limits are above highestRate
}

// TrustingRamp returns a Ramp that holds nothing back until a call is refused.
func TrustingRamp() *Ramp { return &Ramp{state: trusting} }

// RecallRamp returns a Ramp that starts from an earlier one's state, with room for so many calls.
func RecallRamp(now time.Time, s State, room float64) *Ramp {
	r := &Ramp{clock: clock{now}, state: climbing, pace: max(s.Size, firstPace), growth: blindGrowth, burst: max(s.Level, room), shown: room > 0}
	if r.pacer.owed = -r.burst; r.shown {
		r.growth = shownGrowth
	}
	return r
}

// Wait implements [Limiter].
func (r *Ramp) Wait(now time.Time, c *Cost) Delay {
	if r.state == trusting || r.state == opening && r.fitsOpening(c) || r.alone() {
		return Delay{}
	}
	at := r.at(now)
	// The backlog is counted only after the silence, since it may grow meanwhile.
	for _, awaited := range [...]float64{openingSilence, backlogGone - float64(c.Behind+1)/firstPace} {
		if left := duration(r.openedAt + awaited - at); r.state == opening && left > 0 {
			return Delay{For: left, Reason: ReasonFirstAnswer}
		}
	}
	return Delay{For: duration(r.pacer.wait(at, r.pace)), Reason: ReasonRamp}
}

// alone reports whether the next call would be the only one under way, to a server that
// shows vast limits and has refused none. It can outrun no refusal.
func (r *Ramp) alone() bool {
	return r.state == climbing && r.inFlight == 0 && r.vast
}

func (r *Ramp) fitsOpening(c *Cost) bool {
	return r.inFlight == 0 || r.calls < openingCalls && r.tokens+c.Input <= OpeningTokens
}

// Apply implements [Limiter].
func (r *Ramp) Apply(e *Event) {
	if r.epoch.IsZero() {
		r.epoch, r.pace, r.growth = e.At, firstPace, blindGrowth
	}
	switch e.Kind {
	case Sent:
		r.send(e)
	case Answered:
		r.answered(e)
	case Refused:
		if r.taken = max(0, r.taken-1); e.Refusal.First && e.Refusal.Explained && !r.shown && r.state != careful {
			r.answered(e) // the limit in the headers takes over
			r.shown = true
		} else if e.Refusal.First {
			lag := e.Outlook.Lag.Seconds()
			r.state, r.burst, r.pacer = careful, 0, pacer{at: r.at(e.At)}
			r.pace = max(min(strayCalls/lag, firstPace), min(strayShare*r.taken/lag, r.pace), headroom*e.Outlook.Rate)
			r.growth = min(strayShare/lag, blindGrowth)
		}
	case Woken:
		r.keepAhead(&e.Outlook)
	case Settled:
		r.inFlight--
	}
}

func (r *Ramp) send(e *Event) {
	at, fits := r.at(e.At), r.fitsOpening(&e.Cost)
	if r.alone() {
		r.pacer.owed = min(r.pacer.owed, 0)
	}
	r.taken = 1 + r.taken*minute/(minute+max(0, at-r.pacer.at))
	if r.inFlight++; r.state == opening {
		if r.inFlight == 1 {
			r.openedAt, r.calls, r.tokens = at, 0, 0
		}
		if r.calls, r.tokens = r.calls+1, r.tokens+e.Cost.Input; fits {
			return
		}
	}
	// Credit is for calls that arrive together after a lull. A backlog leaves evenly.
	credit := r.burst
	if e.Waited {
		credit = r.pace * lateTimer
	}
	held := e.Waited && r.pacer.owedAt(at, r.pace, never) > -2*r.pace*lateTimer
	if r.pacer.spend(at, 1, r.pace, credit); held {
		if r.state == careful {
			r.pace += r.growth
		} else {
			r.pace += max(r.growth, min(r.growth+r.pace/growthPace, mostGrowth))
		}
	}
}

func (r *Ramp) answered(e *Event) {
	o := &e.Outlook
	r.keepAhead(o)
	r.burst = max(r.burst, headroom*r.inFlight, openingCalls)
	// It takes two readings to tell a fleet from spending in the past.
	if r.answers++; r.state == opening && (r.answers > 1 || r.inFlight <= 1 || o.Room == 0) {
		r.state = climbing
	}
	if r.state == careful || r.state == trusting || o.Room == 0 {
		return
	}
	r.burst, r.shown = max(r.burst, o.Room), true
	if o.Shown[0] > 0 { // a server that shows no limit on calls a minute most likely hides one
		r.growth, r.pace = shownGrowth, max(r.pace, min(trustedShare*o.Room, trustedPace))
	}
}

// keepAhead keeps the pace above that of the known limits, unless those are too high to be the only ones.
func (r *Ramp) keepAhead(o *Outlook) {
	r.pace, r.vast = max(r.pace, headroom*min(o.Rate, highestRate)), o.Rate > highestRate
}

// State implements [Limiter]. Its size is the pace in calls a second, and its level
// the burst. Both are zero until the server has answered.
func (r *Ramp) State(time.Time) State {
	if r.state == opening {
		return State{}
	}
	return State{Name: ReasonRamp, Unit: headers.Requests, Size: r.pace, Level: r.burst, Window: time.Second}
}
