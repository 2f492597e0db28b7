package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	openingRate = 8.0 // calls a second, before anything is known

	// A limit that has been found is tested again after this many seconds, with
	// a pace that then grows fast enough to shed it within five minutes.
	longestHold = 225.0
)

// Hidden paces calls against a limit that no header shows.
//
// Until the first refusal it only keeps bursts from outrunning their answers:
// the pace grows with every call. Refusals that arrive together form one
// episode, and the episodes show whether the limit is a rate, a quota per window
// or a cap on calls in flight, and whether it counts calls or tokens. The zero
// Hidden is ready for use.
type Hidden struct {
	epoch time.Time

	ramp   float64 // calls a second
	growth float64 // added to ramp by each call that it held back
	shown  float64 // calls a second that the headers allow, or 0
	due    float64 // when the ramp's credit is zero

	calls    uint64
	sent     amounts
	refused  amounts
	history  [2]history // accepted, by unit
	unit     int
	lastSent float64
	lastCost float64

	found    finding
	episode  episode
	dry      int     // episodes in a row in which even the first call was refused
	drySince float64 // when the refusal before those was sent
	lag      float64 // seconds that a refusal takes to arrive
	noise    noise
}

// The units that a hidden limit may count.
const (
	inCalls = iota
	inTokens
)

type amounts [2]float64

// Mark ties a refusal to the state in which its call was sent.
type Mark struct {
	call     uint64
	at       float64
	cost     amounts
	before   amounts // sent before it
	inFlight int     // not counting itself
	pace     float64 // in calls a second
}

// Answered notes that a call succeeded after the given time, and that the headers
// allow perSecond calls a second, or 0 if they do not say.
func (h *Hidden) Answered(m Mark, latency time.Duration, perSecond float64) {
	// While a refusal is on its way, more calls leave. Growing by a tenth in that
	// time keeps them few, and no refusal takes longer than an answer.
	growth := clamp(0.1/max(latency.Seconds(), 1e-4), 1, 1000)
	if perSecond > 0 {
		growth *= 3
	}
	if h.growth == 0 {
		h.due = m.at + latency.Seconds() - btof(perSecond > 0) + 1/max(perSecond, openingRate)
		h.ramp = openingRate
		if perSecond > 0 {
			h.ramp = perSecond
		}
	}
	if h.found.kind == "" {
		h.ramp = max(h.ramp, perSecond)
	}
	h.growth, h.shown = max(h.growth, growth), perSecond
	if m.call > h.episode.lastCall {
		h.dry = 0
	}
}

// Wait returns how long a call of the given tokens should wait while inFlight
// others are out. It is [Forever] when one of them has to end first.
func (h *Hidden) Wait(now time.Time, tokens float64, inFlight int) time.Duration {
	if h.calls == 0 {
		return 0
	}
	at := h.clock(now)
	until := h.due
	if h.dry > 0 && h.calls > h.episode.lastCall {
		until = max(until, h.lastSent+max(1, 2*h.lag)) // see how the probe fares
	}
	if h.found.kind != "" && at > h.found.forgetAt() {
		h.found = finding{}
	}

	f := &h.found
	switch limit := f.at(at); f.kind {
	case Continuous:
		// The pace rises meanwhile, so a long gap is looked at again.
		until = max(until, min(h.lastSent+h.lastCost/limit, at+max(1, f.doubling)))
	case Concurrency:
		if float64(inFlight) >= math.Floor(limit) {
			return duration(max(f.since+f.hold-at, 0) + f.doubling/2)
		}
	case SlidingWindow:
		log := &h.history[h.unit]
		cost := min(amounts{1, tokens}[h.unit], limit)
		span := f.window + jitter(f.window)
		if over := log.total + cost - limit; over > log.upTo(at-span)+1e-6 {
			oldest, _ := log.reached(min(over, log.total) - 1e-6)
			until = max(until, min(oldest+span, max(f.since+f.hold, at)+f.doubling))
		}
	}
	return duration(until - at)
}

// Sent records a call that is leaving while inFlight others are out.
func (h *Hidden) Sent(now time.Time, tokens float64, inFlight int) Mark {
	if h.calls == 0 {
		h.epoch = now
	}
	at := h.clock(now)
	h.calls++
	m := Mark{call: h.calls, at: at, cost: amounts{1, tokens}, before: h.sent, inFlight: inFlight, pace: h.ramp}
	for unit, cost := range m.cost {
		h.sent[unit] += cost
		h.history[unit].add(at, cost, minute)
	}

	previous := h.lastSent
	h.lastSent = at
	if h.found.kind == Continuous {
		limit := h.found.at(at)
		m.pace = min(m.pace, limit/h.perCall())
		// A timer that fires a little late must not lower the pace.
		h.lastSent = clamp(previous+h.lastCost/limit, at-0.002, at)
	}
	h.lastCost = m.cost[h.unit]
	if h.calls > h.episode.lastCall+1 {
		h.dry = 0
	}
	if h.ramp > 0 {
		burst := 1.0 // seconds of credit
		if h.found.kind != "" {
			burst = 0.002
		}
		if h.due > at-burst/2 {
			h.ramp += max(h.growth, 1)
		}
		h.due = max(h.due, at-burst) + 1/h.ramp
	}
	return m
}

// Dry reports whether the server has lately refused everything.
func (h *Hidden) Dry() bool { return h.dry > 0 }

// Inferred describes a hidden limit.
type Inferred struct {
	Kind         Kind
	Unit         headers.Unit
	Limit, Level float64
	Window       time.Duration // zero for [Concurrency]
}

// Found returns the limit in force while inFlight calls are out, if there is one.
func (h *Hidden) Found(now time.Time, inFlight int) (Inferred, bool) {
	at, f := h.clock(now), h.found
	if f.kind == "" || at > f.forgetAt() {
		return Inferred{}, false
	}
	limit, window := math.Floor(f.at(at)), f.window
	switch f.kind {
	case Concurrency:
		return Inferred{f.kind, headers.Concurrency, limit, limit - float64(inFlight), 0}, true
	case Continuous:
		limit, window = f.at(at)*minute, minute
	}
	unit := [...]headers.Unit{inCalls: headers.Requests, inTokens: headers.InputTokens}[h.unit]
	return Inferred{f.kind, unit, limit, limit - h.usedIn(at, window)[h.unit], time.Duration(window) * time.Second}, true
}

// perCall returns the mean cost of a call in the unit in force.
func (h *Hidden) perCall() float64 { return max(h.sent[h.unit]/h.sent[inCalls], 1) }

func (h *Hidden) clock(now time.Time) float64 { return now.Sub(h.epoch).Seconds() }

// finding is a limit in force. It creeps from start to top over hold seconds,
// and then grows ever faster until it meets a refusal or is forgotten.
type finding struct {
	kind       Kind
	window     float64 // seconds, for a SlidingWindow
	start, top float64
	since      float64
	hold       float64
	step       float64 // first growth past top, as a share of it
	doubling   float64 // seconds in which that growth doubles
}

func (f *finding) at(now float64) float64 {
	age := max(0, now-f.since)
	if age < f.hold {
		return f.start + (f.top-f.start)*age/f.hold
	}
	if f.kind == "" {
		return 0
	}
	return f.top * (1 + f.step*(math.Exp2((age-f.hold)/f.doubling)-1))
}

func (f *finding) forgetAt() float64 { return f.since + f.hold + 14*f.doubling }
