package bucket

import "math"

// rateSearch is the state of the search for a steady rate.
//
// What a bucket accepts between two refusals is its refill, unless it stood full
// meanwhile. A refusal soon after the last thus measures the rate, and a late one
// gives only a lower bound.
type rateSearch struct {
	burst, burstFor   float64 // the most accepted at a stretch, and in how many seconds
	pooled, pooledFor float64 // accepted, and seconds, over the samples that agree
	settled           bool    // they are a measurement, not a bound
	cuts              int     // early refusals since the last late one
	guessed           bool    // the depth rests on a rush that followed a slower pace
	climbing          bool    // the last search upward met no early refusal
	shown             float64 // the rate in the headers that is enforced in slices, or 0
	single            bool    // the server seems to allow no burst at all
	proven            float64 // a rate that the server has sustained
}

// depth returns how much the server's bucket holds, if it refills at rate.
func (r *rateSearch) depth(rate float64) float64 { return r.burst - rate*r.burstFor }

// beginRate answers a first refusal. A limit in the headers is probably enforced
// over a shorter time. Otherwise start from the last minute's mean, and climb fast.
func (h *Hidden) beginRate() {
	h.forgiven = amounts{}
	recent := h.usedIn(h.at, minute)
	h.rate = rateSearch{burst: recent[h.unit], burstFor: max(0, h.at-h.oldestIn(minute))}
	for unit := range recent {
		h.measured[unit] = recent[unit] / (minute + h.rate.burstFor)
	}

	if unit, shown := h.sliced(); shown > 0 && h.dry == 0 {
		h.count(unit)
		h.rate.proven, h.rate.shown = 0.93*shown, shown
		h.found = finding{kind: Continuous, start: 0.97 * shown, top: shown, hold: minute, step: 0.03, doubling: 3}
		return
	}
	rate := max(recent[h.unit]/minute, h.perCall()/2)
	if h.dry == 0 && recent[inCalls] <= 1 {
		rate, h.rate.single = h.perCall(), h.unit == inCalls && recent[inCalls] == 1
	}
	h.found = finding{kind: Continuous, start: rate, top: rate, step: 0.3, doubling: 1.5}
	if h.rate.single { // with no burst to drain, the first gap that is too short is refused
		h.found.top, h.found.step, h.found.doubling = 2*rate, 1, 1
	}
}

// sliced returns the limit in the headers, per second, that we had reached over a
// shorter time than its own. The rate is 0 if we were well within them all.
func (h *Hidden) sliced() (unit int, rate float64) {
	most := 0.7
	for u, shown := range (amounts{h.refusal.PerSecond, h.refusal.TokenRate}) {
		// A server that shows no limit on calls most likely hides one.
		if named := h.refusal.Unit != ""; shown <= 0 || named && u != h.unit || !named && h.refusal.PerSecond == 0 {
			continue
		}
		for _, seconds := range [...]float64{1, 10} {
			if share := (h.usedIn(h.at, seconds)[u] + h.opener.cost[u]) / (shown * seconds); share > most {
				most, unit, rate = share, u, shown
			}
		}
	}
	return unit, rate
}

// sample is what happened between the last two episodes, in the unit in force.
type sample struct {
	elapsed float64
	calls   float64
	rate    float64 // that the server accepted
	pace    float64 // that it then refused
	lumps   float64 // calls by which a count can be off
}

func (s *sample) agrees(rate, calls float64) bool {
	return math.Abs(rate-s.rate) <= s.rate*(s.lumps/calls+0.005)
}

func (h *Hidden) sample() sample {
	s := sample{elapsed: max(h.at-h.before.at, 1e-3), lumps: 1}
	var rate amounts
	for unit := range rate {
		rate[unit] = max(h.accepted[unit]-h.before.accepted[unit], 1) / s.elapsed
	}
	s.calls = rate[inCalls] * s.elapsed
	if s.calls >= 40 && h.rate.depth(rate[h.unit]) >= 20*h.perCall() { // a limit on tokens has to hold many calls
		h.chooseUnit(rate, 0.025+1/s.calls, 0)
	}
	if h.unit == inTokens {
		s.lumps = 3
	}
	s.rate = rate[h.unit]
	s.pace = max(h.opener.pace*h.perCall(), s.rate)
	return s
}

// shownHeld answers a test of the limit in the headers, if that gained no more
// than a slice can hold.
func (h *Hidden) shownHeld() bool {
	r, elapsed := &h.rate, h.at-h.before.at
	shown := amounts{h.refusal.PerSecond, h.refusal.TokenRate}[h.unit] // in tokens it moves with our estimates
	if r.shown == 0 || shown == 0 || h.before.found.top != r.shown || h.accepted[h.unit]-h.before.accepted[h.unit] > 1.05*shown*elapsed+r.depth(shown) {
		return false
	}
	r.shown = shown
	h.sweep(0.985*shown, shown)
	return true
}

// measureRate narrows the rate from the latest sample.
func (h *Hidden) measureRate() {
	early := h.at < h.before.found.since+h.before.found.hold
	if !early && h.shownHeld() {
		return
	}
	s, r, one := h.sample(), &h.rate, h.perCall()
	accepted := s.rate * s.elapsed
	if !early && (r.pooledFor > 0 || r.depth(s.rate) < 5*one) {
		h.plumb(min(s.rate, max(h.lastFound().top, s.rate/2)))
	}
	// Speeding up looks like depth too, until a faster pace is seen to gain nothing.
	r.guessed = r.guessed && (!early || s.calls < 6 || s.pace < 1.08*s.rate || !s.agrees(r.proven, 2*s.calls))
	deep := !r.guessed && r.depth(max(s.rate, r.proven)) >= 5*one
	agrees := r.pooledFor > 0 && s.agrees(r.pooled/r.pooledFor, min(s.calls, r.pooled/one))
	if r.single = r.single && s.calls >= 6 && (s.calls >= 30 || !early); r.single {
		h.stepBack(s, early)
		return
	}

	switch opening := r.burst / (minute + r.burstFor); {
	case r.pooledFor == 0 && !r.guessed && r.burst > 4*accepted && opening > s.rate/2 && s.agrees(opening, s.calls):
		r.pooled, r.pooledFor = opening*minute, minute // the first burst drained a minute's bucket
	case deep && agrees && (early || r.settled):
		keep := min(1, 4*minute/r.pooledFor)
		if !r.settled {
			keep = min(keep, 2*s.elapsed/r.pooledFor)
		}
		r.pooled, r.pooledFor = r.pooled*keep+accepted, r.pooledFor*keep+s.elapsed
	case deep && (early || h.savedUp(s) < 0.7*r.depth(s.rate)):
		r.pooled, r.pooledFor = accepted, s.elapsed
	default:
		if early {
			h.slowDown(s)
		} else {
			h.searchUp(s, r.depth(s.rate) >= 5*one && !r.climbing)
		}
		r.pooled, r.pooledFor, r.settled, r.climbing = accepted, s.elapsed, false, !early
		return
	}

	r.settled, r.climbing, r.proven = true, false, r.pooled/r.pooledFor
	h.settle(r.proven, s.lumps*one/r.pooled)
	if f := &h.found; r.pooled >= 20*one {
		// A deep bucket saves up what a low pace leaves, so there is no hurry to test it.
		f.hold = clamp(r.depth(r.proven)/(f.top-f.start)/2, f.hold, longestHold)
	}
}

// savedUp returns the most that the server's bucket can have gained during s, if it
// never stood full.
func (h *Hidden) savedUp(s sample) float64 {
	if start := h.before.found.start; h.unit == h.before.unit && s.rate > start {
		return (s.rate - start) * s.elapsed
	}
	return s.rate * s.elapsed
}

// stepBack answers a server that allows no burst. Every wider gap was accepted, so
// the limit is just under the refused pace.
func (h *Hidden) stepBack(s sample, early bool) {
	h.rate.proven, h.rate.pooled, h.rate.pooledFor = s.rate, s.rate*s.elapsed, s.elapsed
	if pace := clamp(1/h.opener.gap, s.rate, s.pace); early {
		h.sweep(0.975*pace, 0.985*pace)
	} else {
		h.sweep(0.93*pace, 0.99*pace)
		h.found.hold = min(h.found.hold, 100/pace) // a refusal costs only a gap or two
	}
}

// plumb measures the depth anew from the rush that led to a refusal.
func (h *Hidden) plumb(rate float64) {
	r := &h.rate
	least := 0.8 * r.depth(rate)
	for _, seconds := range [...]float64{10, 30} {
		if burst := h.usedIn(h.at, seconds)[h.unit]; burst-seconds*rate > least {
			r.guessed = r.guessed || !r.settled
			r.burst, r.burstFor, least = burst, seconds, burst-seconds*rate
		}
	}
}

// searchUp tries paces between the rate that the server has accepted and the one
// that it refused.
func (h *Hidden) searchUp(s sample, deep bool) {
	h.rate.proven, h.rate.cuts = s.rate, 0
	switch pace, was := min(s.pace, 3*s.rate), h.lastFound(); {
	case was.hold == longestHold && pace < 1.08*was.top:
		h.sweep(was.start, was.top) // it held, and the network's jitter explains the rest
	case pace < 1.15*s.rate:
		start := max(s.rate, min(0.5*s.rate+0.5*pace, 0.975*pace))
		h.sweep(start, 1.015*start)
	case deep:
		h.sweep(s.rate, min(pace, 1.3*s.rate))
	default:
		h.sweep(0.65*s.rate+0.35*pace, pace)
	}
}

// slowDown answers an early refusal by a shallow bucket, which spills during a
// pause and so cannot be measured. The closer together refusals come, the further
// the pace is above the limit.
func (h *Hidden) slowDown(s sample) {
	r := &h.rate
	start := s.pace * (1 - clamp(0.8/s.calls, 0.012, 0.4))
	if was := h.before.found; s.calls >= 20 && was.start > 0.95*was.top {
		start = min(start, (start+s.rate)/2)
	}
	if r.cuts++; r.cuts <= 2 {
		start = max(start, min(r.proven, 0.98*s.pace)) // two in a row may be bad luck
	}
	h.sweep(start, (start+s.pace)/2)
}

// settle paces around a rate that is uncertain by the share blur.
func (h *Hidden) settle(rate, blur float64) {
	blur = clamp(blur, 0.008, 0.25)
	h.sweep(rate*(1-1.2*blur), rate*(1+blur/2))
}

// sweep paces from start up to top. The narrower that range, the longer it takes.
func (h *Hidden) sweep(start, top float64) {
	slowest := h.perCall() / (2 * minute)
	start, top = max(start, slowest), max(top, 1.01*slowest)
	gap := 1 - start/top
	hold := clamp(max(5/gap, 10*h.perCall()/start), 4, longestHold)
	h.found = finding{kind: Continuous, start: start, top: top, hold: hold, step: gap, doubling: clamp(hold/20, 1.5, 3)}
}
