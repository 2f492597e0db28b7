package bucket

// findWindow explains a refusal by a quota per window, if calls stay refused for
// some time or such a quota is in force already. Calls resume at the given time.
//
// The quota is kept to as a sliding window, which is safe for a fixed one too.
func (h *Hidden) findWindow(resume float64) bool {
	const short = 10.0 // seconds
	was, hint := h.before.found, h.refusal.Hint.Seconds()
	window, known := was.window, was.kind == SlidingWindow
	longHint := hint >= 2 && hint*h.usedIn(h.drySince, minute)[inCalls] > 3*minute // too long for one call to refill
	doubt := 0.9                                                                   // seconds of refusals that a short window is allowed
	if known && h.outlasted(&was) {
		doubt = short
	}
	switch {
	case !known && h.dry == 0 && !longHint:
		return false
	case !known && h.dry == 1 && !longHint && h.rate.proven > 0 && h.rate.pooledFor > 2*minute:
		return false // a bucket that has served for minutes may need seconds for a large call
	case !known && hint <= short && h.oldestIn(short)+short > h.at:
		window = short // it has not yet returned what we used
	case !known || hint > short+1 || h.dry > 0 && h.at-h.drySince > doubt+h.hinted:
		window = minute
	}

	quota := was.start
	if !known || h.dry == 0 {
		used := h.usedIn(h.drySince, window)
		returned := min(used[h.unit], h.accepted[h.unit]-h.before.accepted[h.unit])
		if used[inCalls] < 5 || known && window == short && returned < 0.9*was.start && !longHint {
			return false // a bucket, refilling slowly
		}
		if known && used[h.unit] < was.start { // the server may still have counted the oldest call
			used[h.unit] = min(was.start, h.usedIn(h.drySince, window+2*jitter(window)+reorderSpan)[h.unit])
		}
		quota = h.fitQuota(used, known)
	}
	h.found = finding{kind: SlidingWindow, window: window, start: quota, top: quota, hold: longestHold - window/2}
	switch {
	case h.raised:
		h.found.hold = 0
	case quota < 20*h.perCall() && (!known || h.dry > 0 || quota != was.start):
		h.found.hold = minute // a few stray refusals look just like this
	}

	// Quota that returns before our oldest call is a window old returns all at once.
	if longHint && resume < h.oldestIn(window)+window-2 {
		h.forgiven = h.accepted
	}
	return true
}

// outlasted reports whether a window's quota came back more than once in the last minute.
func (h *Hidden) outlasted(f *finding) bool {
	log := &h.history[h.unit]
	return f.window < minute && log.total-log.upTo(h.drySince-minute) > 3*f.start
}

// fitQuota returns the quota that the count at a refusal points to.
func (h *Hidden) fitQuota(used amounts, known bool) float64 {
	old, doubted := h.before.found.start, h.raised
	h.raised = false
	batch := amounts{h.accepted[inCalls] - h.batchStart[inCalls], h.accepted[inTokens] - h.batchStart[inTokens]}
	if known && batch[h.unit] >= 0.95*old && batch[h.unit] < used[h.unit] {
		used = batch // the rest was in a fixed window that has ended
	}
	switch {
	case !known:
		h.measured = used
	case used[h.unit] > 1.04*old && !doubted:
		// The batch may have run across the start of a fixed window. If so, that
		// window holds just the old quota. The next batch will tell.
		h.raised, h.forgiven[h.unit] = true, h.accepted[h.unit]-old
		return old
	default:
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
	case h.usedIn(now, span)[h.unit]+cost <= f.start+1e-6:
		return now
	case now >= f.since+f.hold && now-h.lastSent < f.window/4:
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
