package bucket

// slide is a run of refusals at paces that should have been safe.
type slide struct {
	refusals int
	calls    float64 // accepted during it
	from, to float64 // calls a second
}

func (s *slide) note(from, to, calls float64) {
	if s.refusals <= 2 { // the first few may only have been finding the limit
		s.from = from
	}
	s.refusals, s.calls, s.to = s.refusals+1, s.calls+calls, to
}

// isNoise reports whether slowing down has made no difference.
func (s *slide) isNoise() bool {
	return s.refusals >= 6 && s.to < 0.8*s.from && s.calls >= 5*float64(s.refusals)
}

// noise excuses refusals that slowing down does not stop, such as those of an
// overloaded shared pool. Pacing against them would only throw quota away.
type noise struct {
	until    float64
	spacing  float64 // mean calls between refusals when they were judged noise
	recent   float64 // the same, lately
	lastCall uint64
}

func (n *noise) tolerate(now float64, call uint64, spacing float64) {
	*n = noise{until: now + 4*minute, spacing: spacing, recent: spacing, lastCall: call}
}

// excuses reports whether a refusal is noise. It stops being so when refusals
// come much closer together.
func (n *noise) excuses(now float64, call uint64) bool {
	if now >= n.until {
		return false
	}
	n.recent += (max(0, float64(call)-float64(n.lastCall)) - n.recent) / 4
	n.lastCall, n.until = max(n.lastCall, call), now+4*minute
	if n.recent < min(n.spacing/4, 8) {
		n.until = 0
	}
	return n.until > 0
}
