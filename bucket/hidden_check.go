package bucket

// Slowing down cures no refusal that comes at random, and some limit always seems to fit a
// slow pace. But a real limit is empty just after it has refused, whoever emptied it. So when
// refusals go on at a slow pace, a few calls follow one at once, to check.
const (
	checkAfter    = 8   // episodes, and as many more for each check that has found a limit
	recheckAfter  = 3   // the same, on a server that has refused at random before
	slowPace      = 0.1 // calls in a lag; at a quicker pace, refill would pass the check
	checkCalls    = 20.0
	checkPasses   = 7.0 // of those, beyond twice what the pace explains
	checkRuns     = 2   // of refusals among them, since a window that has just returned passes them all
	checkFailures = 2.0 // more refusals than passes end it early

	// Refusals are ignored for testEvery seconds, or until so many of the recent calls are refused.
	mostIgnored   = 0.6
	ignoredMemory = 25.0 // calls
)

// strayCheck is the latest check of whether refusals come at random.
type strayCheck struct {
	episodes, failed int // since it began; checks that hardly any call passed

	from, pace    float64 // when it began, and the calls a second that got through before
	sent, refused float64
	runs          int
	lastRefused   float64 // as a number in sent
}

// Ignores reports whether refusals are being ignored as random, or checked for that.
func (h *Hidden) Ignores() bool { return h.state == checking || h.state == ignoring }

// startsCheck takes in a new episode, and reports whether a check follows it.
func (h *Hidden) startsCheck(at float64, r *Refusal) bool {
	c, needed := &h.check, checkAfter
	if h.ignored.until > 0 {
		needed = recheckAfter
	}
	if c.episodes++; c.episodes < needed*(1+c.failed) || len(h.episodes) < needed || r.Binding || r.Dry > 1 {
		return false
	}
	from := h.episodes[len(h.episodes)-needed].heard
	taken := h.spent[inCalls].since(from)
	pace := taken / (at - from)
	if taken >= (1-mostStray)*h.tried.since(from) || pace*h.poll.lag > slowPace {
		return false
	}
	*c = strayCheck{failed: c.failed, from: at, pace: pace}
	return true
}

// note takes in a refusal during the check.
func (c *strayCheck) note() {
	if c.sent > c.lastRefused+1 {
		c.runs++
	}
	c.refused, c.lastRefused = c.refused+1, c.sent
}

// goesOn reports whether the check needs more calls.
func (c *strayCheck) goesOn() bool {
	return c.sent < checkCalls && c.refused < c.sent-c.refused+checkFailures
}

// endCheck ends the check, if there is one. It reports whether that has shown no limit.
func (h *Hidden) endCheck(at float64) (passed bool) {
	c := &h.check
	passed = c.sent >= checkCalls && c.runs >= checkRuns && c.sent-c.refused-2*c.pace*(h.lastSent-c.from) >= checkPasses
	if c.sent > 0 && c.sent-c.refused < checkFailures {
		c.failed++
	}
	if c.sent = 0; passed {
		h.state, h.poll, h.episodes, h.contended = ignoring, poll{}, nil, 0
		h.check, h.ignored = strayCheck{}, strays{until: at + testEvery}
	}
	return passed
}

// strays are the refusals that are being ignored.
type strays struct {
	until  float64
	recent float64 // among about ignoredMemory calls
}

// takes adds a refusal, and reports whether it too is to be ignored.
func (s *strays) takes(at float64) bool {
	s.recent++
	return at < s.until && s.recent < mostIgnored*ignoredMemory
}
