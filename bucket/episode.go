package bucket

import (
	"math"
	"time"
)

// Refusal is what is known about why the server refused a call.
type Refusal struct {
	Explained bool          // a reported limit had run out, so nothing is hidden
	Hint      time.Duration // the wait that the server asked for, or 0
	Tokens    bool          // the server says that tokens ran out
	Quota     float64       // the limit per minute that the server names, or 0
}

// belief is what the episodes so far have shown. At each, the server's allowance
// was empty, so what it accepted between two of them measures the limit.
type belief struct {
	found finding
	unit  int

	// The latest episode:
	lastCall uint64 // sent before its first refusal arrived
	at       float64
	accepted amounts // in all, by its end
	inFlight int
	dry      int     // episodes in a row with nothing accepted in between
	drySince float64 // when the one before those began

	measured amounts // accepted per second, or per window, before it
	mismatch amounts // how much that has varied between episodes
	forgiven amounts // accepted before the server was seen to start a new window

	pooled, pooledFor float64 // accepted, and seconds, over episodes that agree
	opening           float64 // the rate, had the first burst drained a minute's bucket
	notCappedUntil    float64
	slide             slide
}

// Refused takes in the refusal of m's call. It returns how long every call should
// pause, and whether this refusal began an episode.
func (h *Hidden) Refused(now time.Time, m Mark, r Refusal) (pause time.Duration, first bool) {
	at := h.clock(now)
	for unit, cost := range m.cost {
		h.history[unit].remove(m.at, cost)
	}
	h.lag = at - m.at
	switch first = m.call > h.lastCall; {
	case first && !r.Explained && h.noise.excuses(at, m.call):
		return r.Hint, true
	case first:
		h.before, h.opener, h.refusal = h.belief, m, r
		h.lastCall = h.calls
	case m.call <= h.before.lastCall || h.calls > h.lastCall:
		return r.Hint, false // overtaken by events
	default:
		h.opener.inFlight = min(h.opener.inFlight, m.inFlight)
	}

	// Only the last refusal of an episode shows how many calls got through, so each
	// one draws the conclusions anew.
	lastCall := h.lastCall
	h.belief = h.before
	h.lastCall = lastCall
	h.conclude(at)
	return max(r.Hint, h.backoff(r)), first
}

// Overheard takes in a refusal that another process on the same limit met, as if
// our own next call had met it. A fleet then needs one refusal to learn, not one each.
func (h *Hidden) Overheard(now time.Time, inFlight int) {
	h.Refused(now, h.Sent(now, 0, inFlight, true), Refusal{})
}

// backoff grows while everything is refused, to one call in half a minute.
func (h *Hidden) backoff(r Refusal) time.Duration {
	const believedHints = 6
	if r.Hint > 0 && h.dry < believedHints || h.dry == 0 && (r.Explained || h.found.kind == Concurrency) {
		return 0
	}
	return min(time.Second<<min(h.dry, 5), 30*time.Second)
}

func (h *Hidden) conclude(now float64) {
	m, r, was := h.opener, h.refusal, h.before
	accepted := amounts{h.history[inCalls].total, h.history[inTokens].total}
	calls := accepted[inCalls] - was.accepted[inCalls]
	h.accepted, h.inFlight = accepted, m.inFlight
	if was.lastCall > 0 && calls < 0.5 && m.at-was.at < 2*minute {
		h.dry++
	} else {
		h.dry, h.drySince = 0, m.at
	}
	if h.at = m.at; r.Explained {
		return
	}
	if r.Tokens && accepted[inTokens] > 0 {
		h.count(inTokens)
	}
	h.boundAt = now
	resume := now + max(r.Hint, h.backoff(r)).Seconds()

	switch {
	case h.capped(now):
		limit := float64(m.inFlight)
		h.found = finding{kind: Concurrency, start: limit, top: limit, hold: longestHold, step: 1 / limit, doubling: 5}
	case h.dry > 0 && now-h.drySince > minute+15:
		h.begin() // longer than any window: an outage, which says nothing of the limit
	case h.dry > 0 && m.at-h.drySince < 0.9: // back too soon to learn anything
	case h.findWindow(resume):
		h.ramp = max(6*h.found.start/h.perCall()/minute, 2*h.found.start/h.perCall()/h.found.window)
	case r.Quota > 0:
		h.pooled, h.pooledFor = r.Quota, minute
		h.settle(r.Quota/minute, 0)
	case h.dry > 0 && was.found.kind == Continuous && was.found.hold > 0:
		h.sweep(was.found.start/2, was.found.start)
	case h.dry > 0 || was.found.kind == "" || was.found.kind == Concurrency:
		h.begin()
	default:
		h.measure(m.at - was.at)
		if h.slide.isNoise() {
			h.noise.tolerate(now, m.call, h.slide.calls/float64(h.slide.refusals))
			h.ramp, h.found, h.slide = h.slide.from, finding{}, slide{}
		}
	}
	h.found.since = resume
	if h.found.kind == Continuous {
		h.lastCost = amounts{} // the pause is the first gap
	}
}

// capped reports whether refusals come at one number of calls in flight.
func (h *Hidden) capped(now float64) bool {
	inFlight, was := h.inFlight, h.before
	slack := float64(was.inFlight) / 20
	gap := float64(inFlight - was.inFlight)
	if was.found.kind != Concurrency {
		// A known rate also refuses at a steady number in flight, by Little's law.
		searching := was.found.kind == Continuous && was.found.hold < minute
		return searching && h.dry == 0 && inFlight > 0 && math.Abs(gap) <= slack && now >= was.notCappedUntil
	}
	if inFlight > 0 && gap >= -1-2*slack && h.dry < 2 {
		return true
	}
	h.notCappedUntil = now + 10*minute
	return false
}

// chooseUnit counts in whichever unit the measurements have been steadier.
func (h *Hidden) chooseUnit(measured amounts) {
	var change amounts
	for unit := range measured {
		change[unit] = math.Abs(math.Log(measured[unit] / h.measured[unit]))
	}
	if h.measured = measured; !(change[inCalls] < 0.6 && change[inTokens] < 0.6) {
		return // not the same limit, or no tokens to count
	}
	for unit := range change {
		h.mismatch[unit] = h.mismatch[unit]*0.7 + change[unit]
	}
	if other := 1 - h.unit; h.mismatch[h.unit] > 1.5*h.mismatch[other]+0.02 {
		h.count(other)
	}
}

func (h *Hidden) count(unit int) {
	if unit != h.unit {
		h.unit, h.pooled, h.pooledFor = unit, 0, 0
		h.opening *= h.history[unit].total / max(h.history[1-unit].total, 1)
	}
}
