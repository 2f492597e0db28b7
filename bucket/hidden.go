package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	openingRate = 8.0         // calls a second, before anything is known
	smallLimit  = 128         // calls, among which small limits are met, where each refusal weighs the most
	unusedLife  = 30 * minute // a limit that holds nothing back for this long is dropped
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
	due    float64 // when the ramp's credit is zero

	calls        uint64
	history      [2]history // of accepted calls, by unit
	lastSent     float64
	lastInFlight int     // beside that call
	batchStart   amounts // accepted before the latest lull
	boundAt      float64 // when a call last had to wait

	belief
	before  belief  // as it was when the latest episode began
	opener  Mark    // the call whose refusal began it
	refusal Refusal // and what the server said
	stopped float64 // when the last call before that refusal left; a pause moves lastSent
	lag     float64 // seconds that a refusal takes to arrive
	storm   int     // refusals in the episode
	resumed float64 // when the first call after the episode was sent
	noise   noise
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
	inFlight int     // not counting itself
	pace     float64 // in calls a second
	gap      float64 // seconds since the call before
}

// Answered notes that a call succeeded after the given time, and that the headers
// allow perSecond calls a second, or 0 if they do not say.
func (h *Hidden) Answered(m Mark, latency time.Duration, perSecond float64) {
	// While a refusal is on its way, more calls leave. Growing by less than a tenth
	// in that time keeps them few, and no refusal takes longer than an answer.
	growth := clamp(0.08/max(latency.Seconds(), 1e-5), 0.8, 4+float64(h.calls)/8)
	if perSecond > 0 {
		growth *= 3
	}
	if h.ramp == 0 {
		h.ramp, h.due = openingRate, m.at+latency.Seconds()
		if perSecond > 0 {
			h.ramp = perSecond
		}
	}
	if h.found.kind == "" {
		h.ramp = max(h.ramp, perSecond)
	}
	h.growth = max(h.growth*0.95, growth)
	if m.call > h.lastCall {
		h.dry = 0
	}
}

// Wait returns how long a call of the given tokens should wait while inFlight
// others are out. One of them ending may cut the wait short.
func (h *Hidden) Wait(now time.Time, tokens float64, inFlight int) time.Duration {
	if h.calls == 0 {
		return 0
	}
	at, until := h.clock(now), h.due
	if h.dry > 0 && h.calls > h.lastCall {
		until = max(until, h.lastSent+max(1, 2*h.lag)) // see how the probe fares
	}
	if n := h.calls - h.lastCall; h.storm >= 4 && n > 0 && n < 1024 && h.found.kind != Concurrency {
		// Whatever model was wrong, calls only double in the time that a refusal takes.
		until = max(until, h.resumed+clamp(1.1*h.lag, 0.005, 3)*math.Log2(float64(n+1)))
	}
	if h.found.kind != "" {
		allowed := h.allowedAt(at, amounts{1, tokens}[h.unit], inFlight)
		if until = max(until, allowed); allowed > at {
			h.boundAt = at
		}
	}
	return duration(until - at)
}

// allowedAt returns when the limit in force lets a call go.
func (h *Hidden) allowedAt(now, cost float64, inFlight int) float64 {
	f := &h.found
	if idle := now - h.boundAt; idle > unusedLife {
		h.found = finding{}
	} else if idle > minute+5 && f.hold >= minute {
		f.since = max(f.since, now-f.hold) // a limit is outgrown only by use
	}

	switch limit := f.at(now); {
	case f.kind == SlidingWindow:
		return h.windowAllowsAt(now, cost)
	case now > f.since+f.hold+16*f.doubling:
		h.found = finding{}
	case f.kind == Continuous:
		// The pace rises meanwhile, so a long gap is looked at again.
		return min(h.lastSent+cost/limit, now+f.doubling)
	case float64(inFlight) >= math.Floor(limit):
		return max(f.since+f.hold, now) + f.doubling/2
	case f.start == 1 && inFlight == 1 && now < f.since+f.hold+20:
		// A cap of one is tested with a call that no rate would refuse.
		return h.lastSent + 2*h.perCall()/max(h.cap.fallback.top, h.perCall()/2)
	}
	return now
}

// Sent records a call that is leaving while inFlight others are out, and whether
// it has had to wait for anything.
func (h *Hidden) Sent(now time.Time, tokens float64, inFlight int, waited bool) Mark {
	if h.calls == 0 {
		h.epoch = now
	}
	at := h.clock(now)
	h.calls, h.lastInFlight = h.calls+1, inFlight
	m := Mark{call: h.calls, at: at, cost: amounts{1, tokens}, inFlight: inFlight, pace: h.ramp, gap: at - h.lastSent}
	if at-h.lastSent > 3 {
		h.batchStart = h.totals()
	}
	for unit, cost := range m.cost {
		h.history[unit].add(at, cost, minute)
	}
	if h.calls > h.lastCall+1 {
		h.dry = 0
	} else {
		h.resumed = at
	}
	if waited {
		h.boundAt = at
	}

	const lateTimer = 0.002 // seconds of credit, so that it does not lower the pace
	planned, mayGrow := at, true
	switch h.found.kind {
	case Continuous:
		limit := h.found.at(at)
		// A wider gap needs no credit, and a server that allows no burst would refuse it.
		if gap := m.cost[h.unit] / limit; gap < 5*lateTimer {
			planned = clamp(h.lastSent+gap, at-lateTimer, at)
		}
		// Far past the limit, growth goes by calls again, not by the clock.
		if mayGrow = limit > 4*h.found.top; !mayGrow {
			m.pace = limit / h.perCall()
			h.ramp = max(1.5*m.pace, 2)
		}
	case SlidingWindow:
		if h.usedIn(at, h.found.window)[h.unit] > h.found.start {
			h.found.beyond += m.cost[h.unit]
		}
		mayGrow = false
		if lately := h.usedIn(at, minute); lately[inCalls] >= 5 {
			h.ramp = max(h.ramp, h.found.batchPace(2*lately[h.unit]/lately[inCalls])) // calls may have got smaller
		}
	}
	h.lastSent = planned
	if h.ramp == 0 {
		return m
	}

	// Credit is for calls that arrive together after a lull. A backlog leaves evenly.
	credit := 1.0
	if waited || h.found.kind != "" {
		credit = lateTimer
	}
	if mayGrow && h.due > at-max(credit/2, lateTimer) {
		growth := max(h.growth, 0.8)
		if h.calls < smallLimit && h.growth < 1 {
			growth /= 4
		}
		h.ramp += growth
	}
	if h.found.kind == Continuous && h.unit == inTokens && !mayGrow {
		credit = 8 / h.ramp // small calls make up for the long gaps of large ones
	}
	h.due = max(h.due, at-credit) + 1/h.ramp
	return m
}

// Used replaces the estimate of a call's tokens with their real number.
func (h *Hidden) Used(m Mark, tokens float64) {
	const young = 2000 // calls; past that, only a limit in force is worth the time
	if h.found.kind != "" || h.calls < young {
		h.history[inTokens].remove(m.at, m.cost[inTokens]-tokens)
	}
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
	limit, window := f.start, f.window
	switch f.kind {
	case "":
		return Inferred{}, false
	case Concurrency:
		return Inferred{f.kind, headers.Concurrency, limit, limit - float64(inFlight), 0}, true
	case Continuous:
		limit, window = f.at(min(at, max(h.lastSent, f.since)))*minute, minute
	}
	unit := [...]headers.Unit{inCalls: headers.Requests, inTokens: headers.InputTokens}[h.unit]
	return Inferred{f.kind, unit, limit, limit - h.usedIn(at, window)[h.unit], time.Duration(window) * time.Second}, true
}

// usedIn returns what was accepted since window seconds before at.
func (h *Hidden) usedIn(at, window float64) (used amounts) {
	for unit := range used {
		log := &h.history[unit]
		used[unit] = max(0, log.total-max(log.upTo(at-window), h.forgiven[unit]))
	}
	return used
}

func (h *Hidden) totals() amounts {
	return amounts{h.history[inCalls].total, h.history[inTokens].total}
}

// perCall returns the mean cost of a call in the unit in force.
func (h *Hidden) perCall() float64 {
	return max(h.history[h.unit].total/max(h.history[inCalls].total, 1), 1)
}

func (h *Hidden) clock(now time.Time) float64 { return seconds(h.epoch, now) }
