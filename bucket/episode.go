package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// Refusal is what is known about why the server refused a call.
type Refusal struct {
	Explained bool          // a reported limit had run out, so nothing is hidden
	Hint      time.Duration // the wait that the server asked for, or 0
	Unit      headers.Unit  // what the server says ran out, if it does
	PerSecond float64       // the calls a second that the headers allow, or 0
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
	lastHint float64 // seconds that the server has asked for since drySince
	dry      int     // episodes in a row with nothing accepted in between
	drySince float64 // when the one before those began

	measured amounts // accepted per second, or per window, before it
	forgiven amounts // accepted before the server was seen to start a new window

	pooled, pooledFor float64 // accepted, and seconds, over episodes that agree
	spilt             bool    // the bucket may have stood full during those
	burst, burstFor   float64 // accepted, and seconds, before the first refusal
	proven            float64 // a rate that the server has sustained
	slide             slide

	raised                    bool    // the quota or cap came out higher than before, which needs a second look
	sames                     int     // refusals in a row at one number in flight
	uncapped                  finding // to return to if the cap proves wrong
	wrongCaps, notCappedUntil float64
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
	defer func() { h.lastHint = r.Hint.Seconds() + h.lastHint*btof(h.dry > 0) }()
	if h.at = m.at; r.Explained {
		return
	}
	if r.Unit != "" {
		h.count(int(btof(r.Unit != headers.Requests)))
	}
	h.boundAt = now
	resume := now + max(r.Hint, h.backoff(r)).Seconds()

	switch {
	case h.findCap(now):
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
		// The pause is the first gap. Calls of unequal cost need some credit besides.
		h.lastSent = min(now, resume-h.perCall()/h.found.start)
		if h.unit == inTokens {
			h.lastSent = now + 2*h.perCall()/h.found.start
		}
	}
}

// findCap explains refusals that come at one number of calls in flight. A rate
// limit often looks so twice, so a cap is soon tested again before it is believed.
func (h *Hidden) findCap(now float64) bool {
	was := h.before
	limit, hold := float64(h.inFlight), 15.0
	same := math.Abs(limit-float64(was.inFlight)) <= float64(was.inFlight)/20
	switch {
	case limit == 0 || h.dry > 1 || now < was.notCappedUntil:
		return false
	case was.found.kind != Concurrency:
		h.sames = (was.sames + 1) * int(btof(same))
		if second := was.pooledFor == 0; was.found.kind != Continuous || h.dry > 0 || h.sames < 2-int(btof(second)) {
			return false
		}
		h.measure(h.at - was.at)
		h.uncapped = h.found
	case same:
		hold = longestHold
	case limit < was.found.start || was.found.hold < longestHold && h.raised:
		h.notCappedUntil, h.wrongCaps = now+30*h.wrongCaps, 4*h.wrongCaps+1
		h.found, h.raised, h.sames = h.uncapped, false, 0
		return was.found.hold < longestHold // a cap long believed has changed: start over
	}
	h.raised = was.found.kind == Concurrency && !same
	h.found = finding{kind: Concurrency, start: limit, top: limit, hold: hold, step: 1 / limit, doubling: 5}
	return true
}

// chooseUnit compares a measurement with the one before. A limit on calls repeats
// its count to within the share exact; one on tokens, to within the share rough.
func (h *Hidden) chooseUnit(measured amounts, exact, rough float64) {
	calls := math.Abs(math.Log(measured[inCalls] / h.measured[inCalls]))
	tokens := math.Abs(math.Log(measured[inTokens] / h.measured[inTokens]))
	h.measured = measured
	switch {
	case h.refusal.Unit != "":
	case calls <= exact && tokens > 2*exact+0.01:
		h.count(inCalls)
	case calls > 2*exact && tokens < max(calls/2, rough) && tokens < 0.1:
		h.count(inTokens)
	}
}

func (h *Hidden) count(unit int) {
	if unit != h.unit && h.history[unit].total > 0 {
		h.burst *= h.history[unit].total / max(h.history[h.unit].total, 1)
		h.unit, h.pooled, h.pooledFor, h.proven = unit, 0, 0, 0
	}
}
