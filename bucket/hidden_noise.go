package bucket

// slide is a run of refusals that came before the limit in force was due to be tested.
type slide struct {
	refusals int
	calls    float64 // accepted during it
	from     float64 // calls a second, once the first few may have found the limit
}

// watchForNoise drops the limit in force if slowing down has made no difference.
func (h *Hidden) watchForNoise(now float64) {
	s, was := &h.slide, h.before.found
	calls := h.accepted[inCalls] - h.before.accepted[inCalls]
	switch {
	case h.dry > 0:
		return
	case was.kind == "" || was.hold > 0 && h.at >= was.since+was.hold && (calls > 60 || was.hold > 3*minute),
		s.refusals >= 3 && calls > max(24, 4*s.calls/float64(s.refusals)): // slowing down has helped
		*s = slide{}
		return
	}
	s.refusals, s.calls = s.refusals+1, s.calls+calls
	if h.found.kind == Concurrency {
		return
	}
	pace, spacing := h.found.start/h.perCall()/max(h.found.window, 1), s.calls/float64(s.refusals)
	if s.refusals <= 3 || s.from == 0 {
		s.from = pace
	}
	if s.refusals >= 5 && spacing >= 6 && (pace < 0.8*s.from || s.refusals >= 10) {
		h.noise = noise{until: now + noiseLife, spacing: spacing, recent: spacing, lastCall: h.opener.call}
		h.ramp, h.found, *s = s.from, finding{}, slide{}
	}
}

const noiseLife = 4 * minute

// noise excuses refusals that slowing down does not stop, such as those of an
// overloaded shared pool. Pacing against them would only throw quota away.
type noise struct {
	until    float64
	spacing  float64 // mean calls between refusals when they were judged noise
	recent   float64 // the same, lately
	lastCall uint64
}

// excuses reports whether a refusal is noise. It stops being so when refusals
// come much closer together.
func (n *noise) excuses(now float64, call uint64) bool {
	if now >= n.until {
		return false
	}
	n.recent += (max(0, float64(call)-float64(n.lastCall)) - n.recent) / 6
	n.lastCall, n.until = max(n.lastCall, call), now+noiseLife
	if n.recent < min(n.spacing/3, 8) {
		n.until = 0
	}
	return n.until > 0
}
