package bucket

import "math"

const (
	crowdMemory = 30.0 // seconds over which spending is compared
	crowdKnee   = 0.39 // share of the bucket at which a lone sender may use the whole refill
	crowdGain   = 10.0 // e-folds of sending rate per bucketful
	crowdRush   = 3.0  // times the refill rate at most, or one process would take the first bucketful
	crowdFloor  = 0.1  // a crowd that eases off stays above this level

	insistFor     = 20.0 // seconds at a time
	enoughMisfits = 4    // in a row, to stop believing that our charges explain the readings
)

// crowd tracks spending that is not ours, or that we did not expect: both show
// as readings below our prediction, and both call for easing off early.
//
// In a crowd the sending rate is capped by a curve of the bucket's level. Every
// process sees the same level and picks the same rate, so shares come out equal.
type crowd struct {
	at                    float64 // of the last reading
	lag                   float64 // recent mean age of a reading when it arrives
	ours, theirs, elapsed float64 // fading sums
	jitter                float64 // fading peak of readings above the prediction
	ratio                 float64 // their spending per unit of ours
	hunch                 float64 // the same, on evidence too thin to slow down for
	heat                  float64 // 0 alone, 1 in clear company; cools in five minutes
	misfits               int     // readings in a row that our charges do not explain
	low                   bool    // others keep the bucket nearly empty
	quietUntil            float64 // until then, that is taken for a passing dip

	owed, owedAt float64 // sent ahead of the capped rate
	managed      bool    // the crowd is our own fleet, which a store keeps in order
}

// first takes in a first reading. It cannot tell company from our own earlier
// spending, so it only makes us wary until the next ones.
func (c *crowd) first(at, ours, theirs, noise float64) {
	if c.at = at; theirs > noise+ours/2 {
		c.misfits = enoughMisfits
	}
	c.hunch = clamp(2*(theirs-noise+1)/max(ours, 1e-9), 0, 20)
}

// note takes in what we and others spent between two readings, the second of
// which showed the given share of a bucket that refills at rate. Up to noise may
// be rounding or reordering.
func (c *crowd) note(at, ours, theirs, noise, share, rate float64) {
	gap := max(0, at-c.at)
	// Noise does not add up, so a longer memory sees through more of it.
	keep := max(math.Exp(-gap/clamp(20*noise/rate, crowdMemory, 4*minute)), 0.8)
	// Others never give back, so a reading that says they did shows the noise.
	if c.jitter *= keep; -theirs > noise {
		c.jitter = max(c.jitter, -theirs)
	}
	noise = max(noise, c.jitter)
	c.at = at
	c.ours = max(0, c.ours*keep+ours)
	c.theirs = max(c.theirs*keep+theirs, -2*noise-c.ours/4)
	c.elapsed = c.elapsed*keep + gap
	c.ratio = clamp((c.theirs-noise)/max(c.ours, 1e-9), 0, 500)
	c.heat = clamp(clamp((c.ratio-0.02)/0.08, 0, 1), c.heat-gap/(5*minute), c.heat+gap/2*max(1, c.ratio))
	if c.misfits++; c.theirs <= noise+c.ours/12 && c.misfits <= enoughMisfits {
		c.misfits = 0
	}
	if c.hunch *= 0.9; theirs <= noise {
		c.hunch /= 3
	}

	wasLow := c.low
	c.low = share < crowdFloor && c.ratio > 2
	switch {
	case share >= crowdFloor || wasLow && at > c.quietUntil+insistFor:
		c.quietUntil = max(c.quietUntil, at+minute)
	case !wasLow:
		c.quietUntil = max(c.quietUntil, at+5)
	}
}

// beWary allows for company that may yet prove to be noise.
func (c *crowd) beWary() {
	c.hunch = max(c.hunch, min(1.5*c.theirs/max(c.ours, 1), 1))
}

func (c *crowd) forget(hunch float64) { *c = crowd{at: c.at, hunch: hunch, managed: c.managed} }

// insists reports whether to take a share regardless of the curve. A process that
// believes itself alone keeps the bucket near empty, and eases off only once it
// notices others.
func (c *crowd) insists(now float64) bool { return c.low && now >= c.quietUntil }

// suspected reports whether there is any sign of company to ease off for.
func (c *crowd) suspected() bool { return !c.managed && (c.heat > 0 || c.hunch >= 0.5) }

// company returns how much others may spend for each unit that we do.
func (c *crowd) company() float64 {
	if c.managed {
		return 0
	}
	return max(c.ratio, c.hunch)
}

// unseen estimates what others have spent in the blind seconds since the last
// reading, during which we spent unconfirmed.
func (c *crowd) unseen(unconfirmed, blind, rate float64) float64 {
	unseen := c.company() * unconfirmed
	if c.heat > 0 && c.elapsed > 0 && !c.managed {
		theirs := min(c.ratio*c.ours/c.elapsed, rate*c.ratio/(1+c.ratio))
		unseen = max(unseen, theirs*min(blind, 45))
	}
	return unseen
}

// wait returns the seconds until the next call, when the bucket holds the given
// share of span and refills at rate.
func (c *crowd) wait(now, share, span, rate float64) float64 {
	if !c.suspected() {
		c.owed, c.owedAt = 0, now
		return 0
	}
	allowed := crowdRush * rate
	if c.heat > 0 {
		// Scaling by our own part keeps a large fleet from settling near empty. The
		// exponent is well below one, so that unequal parts still converge.
		// Late readings would make a steep curve swing. A flatter one leans more on that part.
		gain := clamp(span/rate/max(2*c.lag, 1e-3), 3, crowdGain)
		eased := math.Exp(gain*(max(share, 0)-crowdKnee*c.heat)) / math.Pow((1+c.ratio)*max(1, c.ratio/40), 1-0.65*gain/crowdGain)
		allowed = min(allowed, rate*eased)
	}
	if c.insists(now) {
		allowed = max(allowed, rate/8)
	}
	// A process that has been quiet may take its part of what lies above the knee at once.
	credit := max(0, share-crowdKnee) * span / (1 + c.company())
	c.owed, c.owedAt = max(min(c.owed, -credit), c.owed-allowed*(now-c.owedAt)), now
	return min(c.owed/allowed, 2) // the level may rise meanwhile, and the rate with it
}
