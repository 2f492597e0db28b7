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
	m := h.opener
	h.forgiven, h.pooled, h.pooledFor = amounts{}, 0, 0
	recent := h.usedIn(m.at, minute)
	if h.dry == 0 {
		h.measured = amounts{recent[inCalls] / minute, recent[inTokens] / minute}
	}
	oldest, _ := h.history[inCalls].reached(h.history[inCalls].total - recent[inCalls] + 1)
	h.opening = recent[h.unit] / (minute + clamp(m.at-oldest, 0, minute/4))
	if h.shown > 0 && m.pace > h.shown && h.unit == inCalls && h.dry == 0 && h.before.found.kind != Concurrency {
		h.settle(h.shown, 0.015)
		h.found.hold = minute - 1 // still a search
		return
	}
	rate := max(recent[h.unit]/minute, h.perCall()/2)
	h.found = finding{kind: Continuous, start: rate, top: rate, step: 0.3, doubling: 1.5}
}

// measure narrows a rate from what the server accepted over the elapsed seconds,
// and the pace that it has now refused.
func (h *Hidden) measure(elapsed float64) {
	was := &h.before
	var rate amounts
	for unit := range rate {
		rate[unit] = max(h.accepted[unit]-was.accepted[unit], 1) / elapsed
	}
	calls := rate[inCalls] * elapsed
	if calls >= 20 {
		h.chooseUnit(rate)
	}
	one, low := h.perCall(), rate[h.unit]
	pace := max(h.opener.pace*one, low)
	blur := (1 + btof(h.unit == inTokens)) / calls

	// A deep bucket accepts its refill whatever our pace, so its measurements
	// agree. A shallow one accepts our pace until that passes the limit.
	agrees := func(other, calls float64) bool { return math.Abs(other-low) <= low*(1.2*blur+1/calls+0.01) }
	early := h.opener.at < was.found.since+was.found.hold
	deep := !early || pace > 1.08*low
	switch {
	case deep && h.pooledFor == 0 && h.opening*minute > 4*low*elapsed && agrees(h.opening, 50):
		h.pooled, h.pooledFor = h.opening*minute/2, minute/2
	case deep && h.pooledFor > 0 && agrees(h.pooled/h.pooledFor, h.pooled/one):
		keep := min(1, 4*minute/h.pooledFor)
		h.pooled, h.pooledFor = h.pooled*keep+low*elapsed, h.pooledFor*keep+elapsed
	case early:
		// The closer together refusals come, the further the pace is above the limit.
		cut := clamp(0.8/calls, 0.012, 0.4)
		start := min(pace*(1-cut), max((low+pace*(1-cut))/2, pace*(1-3*cut)-(pace-low)/2*btof(calls >= 20)))
		h.pooled, h.pooledFor = low*elapsed, elapsed
		h.slide.note(h.opener.pace, start/one, calls)
		h.sweep(start, (start+pace)/2)
		return
	default:
		h.pooled, h.pooledFor, h.slide = low*elapsed, elapsed, slide{}
		h.sweep(0.97*(low+pace)/2, pace)
		return
	}
	h.slide = slide{}
	h.settle(h.pooled/h.pooledFor, (1+btof(h.unit == inTokens))*one/h.pooled)
}

// settle paces around a rate that is uncertain by the share blur.
func (h *Hidden) settle(rate, blur float64) {
	blur = clamp(blur, 0.008, 0.25)
	h.sweep(rate*(1-2*blur), rate*(1+blur/2))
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
	lasting := h.dry > 0 || hint > 5
	if !known && !lasting {
		return false
	}
	// The shortest window that has not yet returned the quota used before the refusal.
	if !known || window < minute && lasting && h.dry+int(btof(hint > 10)) > int(btof(hint > 0 && hint <= 1)) {
		if window = minute; !known && hint <= 10 && h.oldestIn(10)+10 > h.at {
			window = 10
		}
	}

	used := h.usedIn(h.drySince, window)
	switch {
	case known && h.dry > 0:
		used = h.measured // nothing has been learnt since
	case used[inCalls] < 5:
		return false
	case known && window < minute && used[h.unit] < 0.9*was.start && !lasting:
		return false // a bucket, refilling slowly
	case known:
		h.chooseUnit(used)
	}
	h.measured = used
	quota := used[h.unit]
	if h.unit == inTokens {
		// The limit lies within the refused call, and our counts are estimates.
		quota = 0.985 * (quota + min(h.opener.cost[inTokens], quota/10)/2)
	}
	h.found = finding{kind: SlidingWindow, window: window, start: quota, top: quota, hold: longestHold - window}

	// Quota that returns before our oldest call is a window old returns all at once.
	if hint > 0 && resume < h.oldestIn(window)+window-1.5 && (hint > 5 || known) {
		h.forgiven = h.accepted
	}
	return true
}

// oldestIn returns when the first call that counts in the window before the
// refusals was sent.
func (h *Hidden) oldestIn(window float64) float64 {
	log := &h.history[inCalls]
	oldest, _ := log.reached(log.total - h.usedIn(h.drySince, window)[inCalls] + 1)
	return oldest
}
