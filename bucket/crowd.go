package bucket

import "math"

const (
	crowdMemory = 20.0 // seconds over which spending is compared
	crowdKnee   = 0.36 // share of the bucket at which a lone sender may use the whole refill
	crowdGain   = 8.0  // e-folds of sending rate per bucketful
	crowdClear  = 0.8  // above this level nobody is slowed
)

// crowd tracks spending that is not ours, or that we did not expect: both show
// as readings below our prediction, and both call for easing off early.
//
// In a crowd the sending rate is capped by a curve of the bucket's level. Every
// process sees the same level and picks the same rate, so shares come out equal.
type crowd struct {
	at                    float64 // of the last reading
	ours, theirs, elapsed float64 // fading sums
	ratio                 float64 // their spending per unit of ours
	hunch                 float64 // the same, guessed from a first reading that was not full
	heat                  float64 // seconds of company; cools five times slower

	owed, owedAt float64 // sent ahead of the capped rate
	managed      bool    // the crowd is our own fleet, which a store keeps in order
}

// note takes in what we and others spent between two readings. Up to noise may
// be rounding or reordering.
func (c *crowd) note(at, ours, theirs, noise float64) {
	gap := max(0, at-c.at)
	keep := max(math.Exp(-gap/crowdMemory), 0.8)
	c.at = at
	c.ours = c.ours*keep + max(0, ours)
	c.theirs = max(c.theirs*keep+theirs, -noise-c.ours/2)
	c.elapsed = c.elapsed*keep + gap
	c.ratio = clamp((c.theirs-noise)/max(c.ours, 1e-9), 0, 500)
	if c.hunch *= 0.9; theirs <= noise {
		c.hunch /= 3
	}
	if c.ratio > 0.25 {
		c.heat = min(c.heat+min(gap, 10), minute)
	} else {
		c.heat = max(c.heat-gap/5, 0)
	}
}

// unseen estimates what others have spent in the blind seconds since the last
// reading, during which we spent unconfirmed.
func (c *crowd) unseen(unconfirmed, blind, rate float64) float64 {
	if c.managed {
		return 0
	}
	unseen := max(c.ratio, c.hunch) * unconfirmed
	if c.heat > 0 && c.elapsed > 0 {
		theirs := min(c.ratio*c.ours/c.elapsed, rate*c.ratio/(1+c.ratio))
		unseen = max(unseen, theirs*min(blind, 45))
	}
	return unseen
}

// wait returns the seconds until the next call, when the bucket holds the given
// share of its size and refills at rate.
func (c *crowd) wait(now, share, rate float64) float64 {
	if c.heat == 0 || c.managed || share > crowdClear {
		c.owed, c.owedAt = 0, now
		return 0
	}
	// Scaling by our own part keeps a large fleet from settling near empty. The
	// exponent is below one, so that unequal parts still converge.
	knee := crowdKnee * min(1, c.heat/4)
	allowed := rate * math.Exp(crowdGain*(max(share, 0)-knee)) / math.Pow(1+c.ratio, 0.6)
	c.owed, c.owedAt = max(0, c.owed-allowed*(now-c.owedAt)), now
	return c.owed / allowed
}
