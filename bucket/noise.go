package bucket

// noise recognises refusals that slowing down does not stop, such as those of an
// overloaded shared pool. Pacing against them would only throw quota away.
type noise struct {
	early      int     // refusals in a row at a pace that should have been safe
	calls      float64 // accepted during those
	paceBefore float64

	until    float64
	spacing  float64 // mean calls between refusals when they were judged noise
	recent   float64 // the same, lately
	lastCall uint64
}

// suspect notes an episode that followed the given number of accepted calls, and
// reports whether refusals now count as noise.
func (n *noise) suspect(now float64, call uint64, calls float64, early bool) bool {
	if !early {
		n.early, n.calls = 0, 0
		return false
	}
	n.early, n.calls = n.early+1, n.calls+calls
	spacing := n.calls / float64(n.early)
	if n.early < 4 || spacing < 5 {
		return false
	}
	*n = noise{paceBefore: n.paceBefore, until: now + 4*minute, spacing: spacing, recent: spacing, lastCall: call}
	return true
}

// excuses reports whether a refusal is noise. It stops being so when refusals
// come much closer together.
func (n *noise) excuses(now float64, call uint64) bool {
	if now >= n.until {
		return false
	}
	n.recent += (max(0, float64(call)-float64(n.lastCall)) - n.recent) / 6
	n.lastCall = max(n.lastCall, call)
	if n.recent < n.spacing/4 {
		n.until = 0
	}
	return n.until > 0
}
