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
	Quota     float64       // the limit per minute that it names, or 0
	PerSecond float64       // the calls a second that its headers allow, or 0
	TokenRate float64       // the same for input tokens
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
	dryUnit  int     // the unit then

	measured amounts // accepted per second, or per window, before it
	forgiven amounts // accepted before the server was seen to start a new window
	raised   bool    // the quota or cap came out higher than before, and needs a second look
	rate     rateSearch
	cap      capSearch
	lengths  lengthSearch
	slide    slide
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
		h.lastCall, h.stopped, h.storm = h.calls, h.lastSent, 1
		h.opener.inFlight = max(m.inFlight, h.lastInFlight) // later calls may have overtaken it
	case m.call <= h.before.lastCall || h.calls > h.lastCall:
		return r.Hint, false // overtaken by events
	default:
		h.storm++
		h.opener.inFlight = max(h.opener.inFlight-1, 0)
	}

	// Only the last refusal of an episode shows how many calls got through, so each
	// one draws the conclusions anew.
	lastCall := h.lastCall
	h.belief = h.before
	h.lastCall, h.at, h.inFlight, h.accepted = lastCall, h.opener.at, h.opener.inFlight, h.totals()
	was := &h.before
	if was.lastCall > 0 && h.accepted[inCalls]-was.accepted[inCalls] < 0.5 && h.at-was.at < 2*minute {
		h.dry++
	} else {
		h.dry, h.drySince, h.dryUnit = 0, h.at, h.unit
	}
	if !h.refusal.Explained {
		h.conclude(at)
	}
	return max(r.Hint, h.backoff(r)), first
}

// backoff grows while everything is refused, to one call in half a minute.
func (h *Hidden) backoff(r Refusal) time.Duration {
	const believedHints = 6
	if h.rate.single && h.dry == 0 && h.found.top > 2 {
		return duration(2 / h.found.top) // nothing is saved up by waiting longer
	}
	if r.Hint > 0 && h.dry < believedHints || h.dry == 0 && (r.Explained || h.found.kind == Concurrency && h.found.hold == longestHold) {
		return 0
	}
	return min(time.Second<<min(h.dry, 5), 30*time.Second)
}

// conclude picks the limit that best explains the latest episode.
func (h *Hidden) conclude(now float64) {
	r := h.refusal
	switch r.Unit {
	case "":
	case headers.Requests:
		h.count(inCalls)
	default:
		h.count(inTokens)
	}
	h.boundAt = now
	h.noteEpisode()
	was, resume := h.lastFound(), now+max(r.Hint, h.backoff(r)).Seconds()

	switch {
	case h.findCap(now):
	case h.dry > 0 && now-h.drySince > minute+15:
		h.count(h.dryUnit) // longer than any window: an outage, which says nothing of the limit
		h.beginRate()
	case h.dry > 0 && h.at-h.drySince < 0.9: // back too soon to learn anything
	case h.findWindow(resume):
		h.ramp = h.found.batchPace(h.perCall())
		resume = now
	case r.Quota > 0:
		h.rate.pooled, h.rate.pooledFor, h.rate.settled = r.Quota, minute, true
		h.settle(r.Quota/minute, 0)
	case h.dry > 0 && was.kind == Continuous && was.hold > 0:
		h.sweep(was.start/2, was.start)
	case h.dry > 0 || was.kind == "" || was.kind == Concurrency:
		h.beginRate()
	case was.kind == SlidingWindow && h.outlasted(&was):
		h.rate.proven = was.start / was.window // a bucket, which has kept that up
		h.sweep(0.97*h.rate.proven, 1.05*h.rate.proven)
	default:
		h.measureRate()
	}
	h.watchForNoise(now)
	h.doubt(&was)

	if h.found.hold > 0 && h.found.kind == Continuous {
		// The slower a refusal, the more calls overshoot while it is on its way.
		h.found.doubling = max(h.found.doubling, min(15*h.lag, 6))
	}
	if h.found.since = resume; h.found.kind == Continuous {
		// The pause is the first gap. A deep bucket is left to save up besides, which
		// costs nothing and evens out calls of unequal cost.
		gap := h.perCall() / h.found.start
		h.lastSent, h.ramp = min(now, resume-gap), max(1.5/gap, 2)
		if depth := h.rate.depth(h.found.start) / h.perCall(); depth >= 20 && (h.rate.settled || h.found.top == h.rate.shown) {
			h.lastSent = now + min(depth/6*gap, 10)
		}
	}
}

// doubt brings forward the test of a finding that stray refusals could have led to.
func (h *Hidden) doubt(was *finding) {
	f := &h.found
	cut := f.kind == was.kind && h.unit == h.before.unit && f.start < 0.96*was.start && was.hold > minute
	switch {
	case cut && (f.kind == SlidingWindow || h.rate.settled):
		f.hold = min(f.hold, 10+f.window)
	case f.kind != SlidingWindow && h.accepted[inCalls] < 20:
		f.hold = min(f.hold, minute)
	}
}

// chooseUnit compares a measurement with the one before. A limit on calls repeats
// its count to within the share exact; one on tokens, to within the share rough.
func (h *Hidden) chooseUnit(measured amounts, exact, rough float64) {
	calls := math.Abs(math.Log(measured[inCalls] / h.measured[inCalls]))
	tokens := math.Abs(math.Log(measured[inTokens] / h.measured[inTokens]))
	h.measured = measured
	switch {
	case h.refusal.Unit != "":
	case calls <= exact && tokens > 2*calls+0.02:
		h.count(inCalls)
	case calls > 2*exact && tokens < max(calls/2, rough) && tokens < 0.1:
		h.count(inTokens)
	}
}

func (h *Hidden) count(unit int) {
	if totals := h.totals(); unit != h.unit && totals[unit] > 0 {
		h.rate = rateSearch{burst: h.rate.burst * totals[unit] / max(totals[h.unit], 1), burstFor: h.rate.burstFor}
		h.unit = unit
	}
}

// lastFound returns the finding before the latest episode, in the unit in force.
func (h *Hidden) lastFound() finding {
	f, totals := h.before.found, h.totals()
	if h.unit != h.before.unit && f.kind != Concurrency {
		ratio := totals[h.unit] / max(totals[h.before.unit], 1)
		f.start, f.top = f.start*ratio, f.top*ratio
	}
	return f
}

// oldestIn returns when the first call that counts in the window before the
// refusals was sent.
func (h *Hidden) oldestIn(window float64) float64 {
	log := &h.history[inCalls]
	oldest, _ := log.reached(log.total - h.usedIn(h.drySince, window)[inCalls] + 1)
	return oldest
}

// A hidden limit is tested again after at most this many seconds, with a pace
// that then grows fast enough to shed it within five minutes.
const longestHold = 250.0

// finding is a hidden limit in force. It creeps from start to top over hold
// seconds, and then grows ever faster until it meets a refusal or is forgotten.
type finding struct {
	kind       Kind
	start, top float64
	since      float64
	hold       float64
	step       float64 // first growth past top, as a share of it
	doubling   float64 // seconds in which that growth doubles

	window    float64 // seconds, for a SlidingWindow
	even      bool    // calls are spread over it, as a sliding counter needs
	notBefore float64 // no call goes sooner
	beyond    float64 // sent over its quota, and not refused
}

func (f *finding) at(now float64) float64 {
	age := max(0, now-f.since)
	if age < f.hold {
		return f.start + (f.top-f.start)*age/f.hold
	}
	return f.top * (1 + f.step*(math.Exp2(min((age-f.hold)/max(f.doubling, 1), 20))-1))
}
