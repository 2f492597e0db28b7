package bucket

import "cmp"

// findWindow explains a refusal by a quota per window, if calls stay refused for
// some time or such a quota is in force already. Calls resume at the given time.
//
// The quota is kept to as a sliding window, which is safe for a fixed one too.
func (h *Hidden) findWindow(resume float64) bool {
	was, hint := h.before.found, h.refusal.Hint.Seconds()
	known := was.kind == SlidingWindow
	longHint := hint >= 2 && hint*h.usedIn(h.drySince, minute)[inCalls] > 3*minute // too long for one call to refill
	fit := h.findLength(longHint)
	window, quota := fit.window, fit.start
	used, same := h.usedIn(h.drySince, window), known && window == was.window && h.unit == h.before.unit
	switch {
	case window == 0:
		return false
	case same && h.dry > 0:
		quota = min(was.start, cmp.Or(quota, was.start))
	case used[inCalls] < 5:
		return false // a bucket, refilling slowly
	case !same || fit.even || quota > 0 && (!h.lengths.proven || window < minute && !h.hasServed()):
		quota, h.raised = cmp.Or(quota, used[h.unit]), false
		for unit := range used {
			h.measured[unit] = used[unit] * quota / max(used[h.unit], 1)
		}
		if h.unit == inTokens {
			quota *= 0.992
		}
	default:
		if used[h.unit] < was.start { // the server may still have counted the oldest call
			used[h.unit] = min(was.start, h.usedIn(h.drySince, window+2*jitter(window)+reorderSpan)[h.unit])
		}
		quota = h.fitQuota(used)
	}
	h.found = finding{kind: SlidingWindow, window: window, even: fit.even, start: quota, top: quota, hold: longestHold - window/2}
	switch {
	case h.raised:
		h.found.hold = window / 3 // past this batch
	case quota < 20*h.perCall() && (!known || h.dry > 0 || quota != was.start):
		h.found.hold = minute // a few stray refusals look just like this
	}

	// Each look costs a refusal, so they are at the commonest lengths.
	if hint < 2 && !fit.even && (!known || h.dry > 0 && h.usedIn(resume, window)[h.unit] < quota) {
		if h.found.notBefore = h.drySince + 30; window <= 10 || window == minute && h.dry < 2 {
			h.found.notBefore = h.drySince + 10
		}
	}
	// Quota that returns before our oldest call is a window old returns all at once.
	if longHint && !fit.even && resume < h.oldestIn(window)+window-2 {
		h.forgiven = h.accepted
	}
	return true
}

// findLength returns the window that best explains the refusals, or a zero finding if
// a rate does. Its quota is 0 if they do not all point to one.
func (h *Hidden) findLength(longHint bool) finding {
	was, search := h.before.found, &h.lengths
	known := was.kind == SlidingWindow
	switch {
	case known && was.window == minute && !was.even:
		return h.minuteWindow()
	case known && h.hasServed():
		search.proven, search.from = true, h.at-was.window-1 // the quota may have changed
	case (!search.proven && !was.even || !known || h.recentEpisodes() >= 3) && h.mayBeBucket():
		return finding{}
	case known:
	case h.dry == 1 && !longHint && h.rate.proven > 0 && h.rate.pooledFor > 2*minute:
		return finding{} // a bucket that has served for minutes may need seconds for a large call
	case h.dry > 0 || longHint:
		search.restart()
	default:
		return h.windowBehindRate()
	}

	if fit := h.fastestWindow(); fit.window > 0 {
		return fit
	}
	switch {
	case known && was.window == minute, h.dry > 0 && h.at-h.drySince > 10, !known && h.refusal.Hint.Seconds() > 10:
		return finding{window: minute}
	case known && search.proven && h.dry > 0:
		return finding{window: was.window, even: was.even}
	}
	return finding{}
}

// minuteWindow keeps to the longest length, unless a run of refusals shows a sliding
// counter. Lengths need no more tests, and counts alone tell the unit best.
func (h *Hidden) minuteWindow() finding {
	if h.dry == 0 && h.unit == inCalls && h.recentEpisodes() >= 4 {
		if quota := h.fitWindow(windowGuess{inCalls, true}, minute); quota > 0 {
			return finding{window: minute, start: quota, even: true}
		}
	}
	return finding{window: minute}
}

// windowBehindRate looks for a window on calls in refusals that no bucket explains.
// It must promise more speed than the rate has, or spare us long pauses.
func (h *Hidden) windowBehindRate() finding {
	if h.before.found.kind != Continuous || h.rate.shown > 0 || h.recentEpisodes() < 2 {
		return finding{}
	}
	lately := h.usedIn(h.at, minute)[inCalls] / min(minute, h.at)
	if h.at < minute { // the opening burst is no part of the rate
		lately = min(lately, (h.accepted[inCalls]-h.before.accepted[inCalls])/(h.at-h.before.at))
	}
	least := 1.15 * lately
	if h.refusal.Hint.Seconds() >= 2 {
		least *= 0.6
	}
	for _, length := range hiddenLengths {
		quota := h.fitWindow(windowGuess{unit: inCalls}, length)
		if quota >= 4 && h.unit == inCalls && h.at > length && quota/length > least {
			h.lengths.restart()
			return finding{window: length, start: quota}
		}
	}
	return finding{}
}

// hasServed reports whether the window in force met no refusal for a minute before this one.
func (h *Hidden) hasServed() bool {
	return h.dry == 0 && h.at-h.lengths.episodes[1].until > max(minute, 2*h.before.found.window)
}

// outlasted reports whether a window's quota came back more than once in the last minute.
func (h *Hidden) outlasted(f *finding) bool {
	log := &h.history[h.unit]
	return f.window < minute && log.total-log.upTo(h.drySince-minute) > 3*f.start
}

// fitQuota returns the quota that the count at a refusal points to.
func (h *Hidden) fitQuota(used amounts) float64 {
	old, doubted := h.before.found.start, h.raised
	h.raised = false
	batch := amounts{h.accepted[inCalls] - h.batchStart[inCalls], h.accepted[inTokens] - h.batchStart[inTokens]}
	if batch[h.unit] >= 0.95*old && batch[h.unit] < used[h.unit] {
		used = batch // the rest was in a fixed window that has ended
	}
	switch {
	case used[h.unit] > 1.04*old && !doubted:
		// The batch may have run across the start of a fixed window. If so, that
		// window holds just the old quota. The next batch will tell.
		h.raised, h.forgiven[h.unit] = true, h.accepted[h.unit]-old
		return old
	case h.before.found.window == minute:
		h.chooseUnit(used, 0.5/used[inCalls]+0.004, 0.06)
	}
	if h.unit == inCalls {
		return used[inCalls]
	}
	// The limit lies within the refused call, and the latest counts are estimates.
	return 0.992 * (used[inTokens] + min(h.opener.cost[inTokens], used[inTokens]/10)/2)
}

// batchPace spreads a window's calls of the given cost, so that few are on their
// way when one is refused.
func (f *finding) batchPace(cost float64) float64 {
	return f.start / clamp(cost, min(1, f.start), f.start) / min(f.window/2, 10)
}

// windowAllowsAt returns when the quota in force lets a call go.
func (h *Hidden) windowAllowsAt(now, cost float64) float64 {
	f, log := &h.found, &h.history[h.unit]
	span, cost := f.window+2*jitter(f.window), min(cost, f.start)
	switch {
	case now < f.notBefore:
		return f.notBefore
	case f.even && now < f.since+f.hold:
		return h.lastSent + 1.01*f.window/f.start
	case h.usedIn(now, span)[h.unit]+cost <= f.start+1e-6:
		return now
	case now >= f.since+f.hold && now-h.lastSent < max(f.window/4, 1.5/h.ramp):
		// The test of the quota: a batch runs on until it is refused.
		if f.beyond > 1.5*f.start {
			h.found = finding{}
		}
		if f.beyond > 0 {
			return h.lastSent + min(1.1*h.lag*cost/f.beyond, f.window/5)
		}
		return now
	}
	oldest, _ := log.reached(log.total + cost - f.start - 1e-6)
	return oldest + span
}
