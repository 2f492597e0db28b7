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

// episode is a burst of refusals. At each, the server's allowance was empty, so
// what it accepted between two of them measures the limit.
type episode struct {
	lastCall uint64 // sent before the first refusal arrived
	at       float64
	accepted amounts
	inFlight int

	rate     amounts // accepted per second, or per window, before it
	mismatch amounts // how much that has varied between episodes

	pooled, pooledFor float64 // accepted, and seconds, over the episodes that agree
	opening           float64 // the rate, had the first burst drained a minute's bucket
	notCappedUntil    float64
}

// Refused takes in the refusal of m's call. It returns how long every call should
// pause, and whether this refusal began an episode.
func (h *Hidden) Refused(now time.Time, m Mark, r Refusal) (pause time.Duration, first bool) {
	at := h.clock(now)
	var accepted amounts
	for unit, cost := range m.cost {
		accepted[unit] = m.before[unit] - h.refused[unit]
		h.refused[unit] += cost
		h.history[unit].remove(m.at, cost)
	}
	h.lag = at - m.at
	if m.call <= h.episode.lastCall {
		h.episode.inFlight = min(h.episode.inFlight, m.inFlight)
		return r.Hint, false
	}
	if !r.Explained && h.noise.excuses(at, m.call) {
		return r.Hint, true
	}

	previous := h.episode
	h.episode.lastCall, h.episode.inFlight = h.calls, m.inFlight
	dry := previous.lastCall > 0 && m.call == previous.lastCall+1 && m.at-previous.at < 2*minute
	if !dry {
		h.dry, h.drySince = 0, m.at
	} else {
		h.dry++
	}
	if r.Explained {
		h.episode.at, h.episode.accepted = m.at, accepted
	} else {
		h.infer(at, m, r, previous, accepted, dry)
	}
	return h.pause(r), true
}

// Overheard takes in a refusal that another process on the same limit met, as if
// our own next call had met it. A fleet then needs one refusal to learn, not one each.
func (h *Hidden) Overheard(now time.Time, inFlight int) {
	h.Refused(now, h.Sent(now, 0, inFlight), Refusal{})
}

// pause backs off while everything is refused, to one call in half a minute.
func (h *Hidden) pause(r Refusal) time.Duration {
	const believedHints = 6
	switch {
	case r.Hint > 0 && h.dry < believedHints:
		return r.Hint
	case h.dry == 0 && (r.Explained || h.found.kind == Concurrency):
		return 0
	}
	return max(r.Hint, min(time.Second<<min(h.dry, 5), 30*time.Second))
}

func (h *Hidden) infer(now float64, m Mark, r Refusal, previous episode, accepted amounts, dry bool) {
	if r.Tokens && h.sent[inTokens] > 0 {
		h.count(inTokens)
	}
	was := h.found
	elapsed := m.at - previous.at
	calls := accepted[inCalls] - previous.accepted[inCalls]
	if !dry {
		h.episode.at, h.episode.accepted = m.at, accepted
	}

	switch {
	case h.capped(now, m, previous, dry):
		limit := float64(m.inFlight)
		h.found = finding{kind: Concurrency, start: limit, top: limit, hold: longestHold, step: 1 / limit, doubling: 5}
	case dry && now-h.drySince > minute+15:
		h.begin(m, 0) // longer than any window: an outage, which says nothing of the limit
	case dry && elapsed < 0.9:
		h.found.since = now // back too soon to learn anything
	case (dry || r.Hint > 5*time.Second) && h.widenWindow(now, r):
	case dry:
		h.begin(m, 0)
	case was.kind == SlidingWindow && h.fitWindow(m.at):
	case r.Quota > 0:
		h.episode.pooled, h.episode.pooledFor = r.Quota, minute
		h.hold(r.Quota/minute, r.Quota/minute, 0)
	case was.kind == "" || was.kind == Concurrency || calls < 1:
		h.begin(m, h.shown)
	default:
		h.measure(m, previous, elapsed)
		if h.noise.suspect(now, m.call, calls, m.pace*h.perCall() <= was.top && elapsed < was.hold/3) {
			h.found, h.ramp = finding{}, max(h.ramp, h.noise.paceBefore)
			return
		}
	}
	h.found.since = now + max(r.Hint.Seconds(), 0)
	if was.kind == "" {
		h.noise.paceBefore = m.pace
	}
	h.ramp = max(m.pace, 2)
}

// capped reports whether refusals come at one number of calls in flight.
func (h *Hidden) capped(now float64, m Mark, previous episode, dry bool) bool {
	slack := float64(previous.inFlight) / 20
	gap := float64(m.inFlight - previous.inFlight)
	if h.found.kind == Concurrency {
		if m.inFlight > 0 && gap >= -1-2*slack && h.dry < 2 {
			return true
		}
		h.episode.notCappedUntil = now + 2*minute
		return false
	}
	return h.found.kind != "" && !dry && m.inFlight > 0 && math.Abs(gap) <= slack && now >= previous.notCappedUntil
}

// begin answers a first refusal. A limit in the headers is probably enforced over
// a shorter time. Otherwise start from the last minute's mean, and climb fast.
func (h *Hidden) begin(m Mark, shown float64) {
	log := &h.history[h.unit]
	recent := log.total - log.upTo(m.at-minute)
	h.episode.pooled, h.episode.pooledFor = 0, 0
	h.episode.opening = recent / (minute + min(m.at, minute/4))
	if shown > 0 && m.pace > shown && h.unit == inCalls {
		h.hold(shown, shown, 0)
		return
	}
	rate := max(recent/minute, h.perCall()/2)
	h.found = finding{kind: Continuous, start: rate, top: rate, step: 0.5, doubling: 1.5}
}

// measure narrows the rate between what the server has sustained and the pace
// that it has just refused.
func (h *Hidden) measure(m Mark, previous episode, elapsed float64) {
	e := &h.episode
	var rate amounts
	for unit := range rate {
		rate[unit] = max(e.accepted[unit]-previous.accepted[unit], 1) / elapsed
	}
	h.chooseUnit(rate)
	one, low := h.perCall(), rate[h.unit]
	high := max(m.pace*one, low)
	calls := rate[inCalls] * elapsed

	// A deep bucket accepts its refill whatever our pace, so its measurements
	// agree. A shallow one accepts our pace until that passes the limit.
	agrees := func(other float64) bool { return math.Abs(other-low) <= low*(1.2/calls+0.01) }
	switch {
	case e.pooledFor > 0 && agrees(e.pooled/e.pooledFor):
		keep := min(1, 4*minute/e.pooledFor)
		e.pooled, e.pooledFor = e.pooled*keep+low*elapsed, e.pooledFor*keep+elapsed
	case e.pooledFor == 0 && agrees(e.opening) && e.opening*minute > 4*low*elapsed:
		e.pooled, e.pooledFor = e.opening*minute, minute
	default:
		e.pooled, e.pooledFor = low*elapsed, elapsed
		h.hold(low, high, one/e.pooled)
		return
	}
	low = e.pooled / e.pooledFor
	h.hold(low, low, one/e.pooled)
}

// hold paces between low and high, which are both uncertain by the share blur.
// The better the rate is known, the longer it is left untested.
func (h *Hidden) hold(low, high, blur float64) {
	blur = clamp(blur, 0.008, 0.25)
	start, top := (low+high)/2*(1-blur), high*(1+blur)
	if high < 1.08*low {
		start = low * (1 - blur)
	}
	gap := 1 - start/top
	hold := clamp(max(8/gap, 60*h.perCall()/start), 4, longestHold)
	h.found = finding{kind: Continuous, start: start, top: top, hold: hold, step: gap, doubling: clamp(hold/20, 1.5, 5)}
}

// widenWindow explains a dry spell by the shortest window that has not yet
// returned the quota used before it.
func (h *Hidden) widenWindow(now float64, r Refusal) bool {
	for _, window := range []float64{10, minute} {
		calls := &h.history[inCalls]
		before := calls.upTo(h.drySince - window)
		oldest, _ := calls.reached(before + 1)
		tried := h.found.kind == SlidingWindow && h.found.window >= window
		if window < minute && (tried || oldest+window < now+r.Hint.Seconds()-1) {
			continue
		}
		if calls.total-before < 5 {
			return false
		}
		if !tried || h.dry == 0 {
			h.holdWindow(window, h.usedIn(h.drySince, window)[h.unit])
		}
		return true
	}
	return false
}

// fitWindow takes the count at a refusal as the quota, unless it shows that the
// short window was a wrong guess.
func (h *Hidden) fitWindow(at float64) bool {
	used := h.usedIn(at, h.found.window)
	if h.found.window < minute && used[h.unit] < 0.95*h.found.start || used[inCalls] < 5 {
		return false
	}
	h.chooseUnit(used)
	h.holdWindow(h.found.window, used[h.unit])
	return true
}

func (h *Hidden) holdWindow(window, quota float64) {
	h.found = finding{
		kind: SlidingWindow, window: window, start: quota, top: quota,
		hold: longestHold - window, step: max(0.02, h.perCall()/quota), doubling: 5,
	}
}

func (h *Hidden) usedIn(at, window float64) (used amounts) {
	for unit := range used {
		used[unit] = h.history[unit].total - h.history[unit].upTo(at-window)
	}
	return used
}

// chooseUnit counts in whichever unit the measurements have been steadier.
func (h *Hidden) chooseUnit(measured amounts) {
	e := &h.episode
	last := e.rate
	e.rate = measured
	var change amounts
	for unit := range measured {
		change[unit] = math.Abs(math.Log(measured[unit] / last[unit]))
	}
	if !(change[inCalls] < 0.5 && change[inTokens] < 0.5) {
		return // not the same limit, or no tokens to count
	}
	for unit := range change {
		e.mismatch[unit] = e.mismatch[unit]/2 + change[unit]
	}
	if other := 1 - h.unit; e.mismatch[h.unit] > 2*e.mismatch[other]+0.03 {
		h.count(other)
	}
}

func (h *Hidden) count(unit int) {
	if unit != h.unit {
		h.unit, h.episode.pooled, h.episode.pooledFor, h.episode.opening = unit, 0, 0, 0
	}
}
