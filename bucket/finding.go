package bucket

import "math"

// A hidden limit is tested again after at most this many seconds, with a pace
// that then grows fast enough to shed it within five minutes.
const longestHold = 225.0

// finding is a hidden limit in force. It creeps from start to top over hold
// seconds, and then grows ever faster until it meets a refusal or is forgotten.
type finding struct {
	kind       Kind
	window     float64 // seconds, for a SlidingWindow
	beyond     float64 // sent over its quota, and not refused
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
	return f.top * (1 + f.step*(math.Exp2(min((age-f.hold)/max(f.doubling, 1), 20))-1))
}

// begin answers a first refusal. A limit in the headers is probably enforced over
// a shorter time. Otherwise start from the last minute's mean, and climb fast.
func (h *Hidden) begin() {
	h.forgiven, h.pooled, h.pooledFor, h.proven = amounts{}, 0, 0, 0
	recent := h.usedIn(h.at, minute)
	h.measured = amounts{recent[inCalls] / minute, recent[inTokens] / minute}
	if h.burst, h.burstFor = recent[h.unit], max(0, h.at-h.oldestIn(minute)); h.burstFor > minute/3 {
		h.burst = 0 // steady traffic shows nothing of the depth
	}
	if shown := h.refusal.PerSecond; shown > 0 && h.unit == inCalls && h.dry == 0 && (h.opener.pace == 0 || h.opener.pace >= shown) {
		h.proven = shown * 0.93
		h.sweep(shown*0.97, shown)
		h.found.hold = minute - 1 // still a search
		return
	}
	rate := max(recent[h.unit]/minute, h.perCall()/2)
	h.found = finding{kind: Continuous, start: rate, top: rate, step: 0.3, doubling: 1.5}
}

// measure narrows a rate from what the server accepted over the elapsed seconds,
// and the pace that it has now refused.
//
// What a bucket accepts between two refusals is its refill, unless it stood full
// meanwhile. Then the rate is higher, somewhere below the pace that was refused.
func (h *Hidden) measure(elapsed float64) {
	was := h.before.found
	var rate amounts
	for unit := range rate {
		rate[unit] = max(h.accepted[unit]-h.before.accepted[unit], 1) / elapsed
	}
	calls := rate[inCalls] * elapsed
	ahead := max(0, rate[h.unit]-was.start) * elapsed / h.perCall() // calls by which our start lagged
	if calls >= 20 && h.burst >= 20*h.perCall() {                   // a limit on tokens has to hold many calls
		h.chooseUnit(rate, 1/calls+0.005, 0)
	}
	one, low := h.perCall(), rate[h.unit]
	pace := max(h.opener.pace*one, low)
	lumpy := 1 + 2*btof(h.unit == inTokens)
	agrees := func(rate, calls float64) bool { return math.Abs(rate-low) <= low*(lumpy/calls+0.01) }
	early := h.at < was.since+was.hold
	depth := h.burst/one - low/one*h.burstFor
	// A shallow bucket spills during a pause, and refuses a steady pace now and then.
	hurried := pace*(h.at-was.since) > 1.04*(low*elapsed+one)
	unspilt := ahead*(0.6-0.35*btof(early)) <= max(depth, 1) && (hurried || depth >= 5)

	switch opening := h.burst / (minute + h.burstFor); {
	case h.pooledFor == 0 && h.burst > 4*low*elapsed && agrees(opening, calls):
		h.pooled, h.pooledFor = opening*minute/2, minute/2 // the first burst drained a minute's bucket
	case unspilt && h.pooledFor > 0 && agrees(h.pooled/h.pooledFor, min(calls, h.pooled/one)):
		keep := min(1, 4*minute/h.pooledFor)
		if h.spilt {
			keep = min(keep, 2*elapsed/h.pooledFor)
		}
		h.pooled, h.pooledFor = h.pooled*keep+low*elapsed, h.pooledFor*keep+elapsed
	case unspilt && calls >= 8:
		h.pooled, h.pooledFor = low*elapsed, elapsed
	default:
		h.search(early, depth < 3, low, pace, calls)
		h.pooled, h.pooledFor, h.spilt = low*elapsed, elapsed, true
		return
	}
	h.spilt, h.proven = false, h.pooled/h.pooledFor
	h.settle(h.proven, lumpy*one/h.pooled)
	if early {
		h.slide.note(h.opener.pace, h.found.start/one, calls)
	} else {
		h.slide = slide{}
	}
}

// search picks the next paces to try, between the rate low that the server has
// accepted and the pace that it refused after so many calls.
func (h *Hidden) search(early, shallow bool, low, pace, calls float64) {
	if !early {
		h.slide, h.proven = slide{}, low
		switch pace = min(pace, 3*low); {
		case pace < 1.15*low:
			h.sweep(low, 1.02*low)
		case shallow:
			h.sweep(0.65*low+0.35*pace, pace)
		default:
			h.sweep(low, min(pace, 1.3*low))
		}
		return
	}
	// The closer together refusals come, the further the pace is above the limit.
	start := pace * (1 - clamp(0.8/calls, 0.012, 0.4))
	if calls >= 20 {
		start = min(start, (start+low)/2)
	}
	if h.slide.refusals < 2 {
		start = max(start, min(h.proven, 0.98*pace)) // two in a row may be bad luck
	}
	h.slide.note(h.opener.pace, start/h.perCall(), calls)
	h.sweep(start, (start+pace)/2)
}

// settle paces around a rate that is uncertain by the share blur.
func (h *Hidden) settle(rate, blur float64) {
	blur = clamp(blur, 0.008, 0.25)
	h.sweep(rate*(1-1.2*blur), rate*(1+blur/2))
}

// sweep paces from start up to top. The narrower that range, the longer it takes.
func (h *Hidden) sweep(start, top float64) {
	gap := 1 - start/top
	hold := clamp(max(5/gap, 10*h.perCall()/start), 4, longestHold)
	h.found = finding{kind: Continuous, start: start, top: top, hold: hold, step: gap, doubling: clamp(hold/20, 1.5, 5)}
}

// findWindow explains a refusal by a quota per window, if calls stay refused for
// some time or such a quota is in force already. Calls resume at the given time.
func (h *Hidden) findWindow(resume float64) bool {
	was, hint := h.before.found, h.refusal.Hint.Seconds()
	window, known := was.window, was.kind == SlidingWindow
	longHint := hint >= 2 && hint*h.usedIn(h.drySince, minute)[inCalls] > 3*minute // too long for one call to refill
	switch {
	case !known && h.dry == 0 && !longHint:
		return false
	case !known && hint <= 10 && h.oldestIn(10)+10 > h.at:
		window = 10 // the shortest that has not yet returned what we used
	case !known || hint > 11 || h.dry > 0 && h.at-h.drySince > 0.9+h.lastHint:
		window = minute
	}

	quota := was.start
	if !known || h.dry == 0 {
		used := h.usedIn(h.drySince, window)
		if used[inCalls] < 5 || known && window < minute && used[h.unit] < 0.9*was.start && !longHint {
			return false // a bucket, refilling slowly
		}
		quota = h.fitQuota(used, known)
	}
	h.found = finding{kind: SlidingWindow, window: window, start: quota, top: quota, hold: longestHold - window}
	switch {
	case h.raised:
		h.found.hold = 0
	case quota < 30*h.perCall() && (!known || h.dry > 0 || quota != was.start):
		h.found.hold = minute // a few stray refusals look just like this
	}

	// Quota that returns before our oldest call is a window old returns all at once.
	if longHint && resume < h.oldestIn(window)+window-2 {
		h.forgiven = h.accepted
	}
	return true
}

// fitQuota returns the quota that the count at a refusal points to.
func (h *Hidden) fitQuota(used amounts, known bool) float64 {
	unit, old, doubted := h.unit, h.before.found.start, h.raised
	h.raised = false
	if !known {
		h.measured = used
	} else {
		if batch := h.accepted[unit] - h.batchStart[unit]; batch >= 0.95*old && batch < used[unit] {
			// The rest was in a fixed window that has ended.
			used = amounts{h.accepted[inCalls] - h.batchStart[inCalls], h.accepted[inTokens] - h.batchStart[inTokens]}
		}
		if used[unit] > 1.04*old && !doubted {
			// The batch may have run across the start of a fixed window. If so, that
			// window holds just the old quota. The next batch will tell.
			h.raised, h.forgiven[unit] = true, h.accepted[unit]-old
			return old
		}
		h.chooseUnit(used, 0.5/used[inCalls]+0.004, 0.06)
	}
	if h.unit == inCalls {
		return used[inCalls]
	}
	// The limit lies within the refused call, and the latest counts are estimates.
	return 0.992 * (used[inTokens] + min(h.opener.cost[inTokens], used[inTokens]/10)/2)
}

// oldestIn returns when the first call that counts in the window before the
// refusals was sent.
func (h *Hidden) oldestIn(window float64) float64 {
	log := &h.history[inCalls]
	oldest, _ := log.reached(log.total - h.usedIn(h.drySince, window)[inCalls] + 1)
	return oldest
}
