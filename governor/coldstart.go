package governor

import (
	"math"
	"time"
)

// Until its first answer a scope keeps within the smallest paid tiers that providers
// sell, with room for text of twice the usual tokens a byte.
const (
	coldGap    = time.Second
	coldTokens = 15_000 // a minute

	// Refusals come back quickly, so after this much silence the account is
	// probably a large one with slow answers, and the pace starts to double.
	coldPatience = 45 * time.Second
	coldDoubling = 4 * time.Second

	// coldFailures is how many failed calls without limits end the caution too.
	coldFailures = 20
)

// coldStart paces a scope that knows nothing yet.
type coldStart struct {
	over     bool
	failures int
	since    time.Time // of the silence
	last     time.Time
	tokens   float64 // sent during it
}

func (c *coldStart) wait(now time.Time, tokens float64, inFlight int) time.Duration {
	if c.over || inFlight == 0 {
		return 0
	}
	silence := now.Sub(c.since)
	if silence >= coldPatience {
		speed := math.Exp2(float64(silence-coldPatience) / float64(coldDoubling))
		return c.last.Add(time.Duration(float64(coldGap) / speed)).Sub(now)
	}
	refilled := time.Duration(min((c.tokens+tokens)/coldTokens-1, 1) * float64(time.Minute))
	return max(c.last.Add(coldGap).Sub(now), min(refilled, coldPatience)-silence)
}

func (c *coldStart) sent(now time.Time, tokens float64, inFlight int) {
	if c.over {
		return
	}
	if inFlight == 0 {
		c.since, c.tokens = now, 0
	}
	c.last = now
	c.tokens += tokens
}

// answered notes a response, which is telling if it is a success or shows limits.
func (c *coldStart) answered(telling bool) {
	if !c.over {
		c.failures++
		c.over = telling || c.failures >= coldFailures
	}
}
