package bucket

import "math"

const (
	// Spending is compared over companyMemory seconds, or longer where readings are
	// noisy: noise does not add up, so a longer memory sees through more of it.
	companyMemory  = 30.0
	longestMemory  = 4 * minute
	memoryPerNoise = 20.0 // seconds for each second's refill of noise
	leastKept      = 0.8  // from one reading to the next, however far apart

	// Others' spending from faintCompany to clearCompany of ours makes company
	// more and more certain. Certainty builds in seconds, and fades over minutes.
	faintCompany  = 0.02
	clearCompany  = 0.1
	certaintyRise = 2.0 // seconds
	certaintyFade = 5 * minute

	// Our part of a window is a mean over this many, or one pause would cost it for good.
	partMemory = 2.0

	mostCompany   = 500.0
	mostSuspected = 20.0
	largestFleet  = 150.0
	suspicionKept = 0.9 // by a reading that shows others; one that does not keeps a third of that
	wary          = 0.5 // suspected company from which to keep to a share

	// Our charges explain the readings while they miss less than misfitShare of them,
	// and are no longer believed after enoughMisfits readings in a row that they do not.
	misfitShare   = 1.0 / 12
	enoughMisfits = 4
)

// company estimates spending that is not ours, or that we did not expect. Both show
// as readings below our prediction, and both call for easing off early.
type company struct {
	at                    float64 // of the last reading
	lag                   float64 // recent mean age of a reading when it arrives
	ours, theirs, elapsed float64 // fading sums
	jitter                float64 // fading peak of readings above the prediction
	ratio                 float64 // their spending per unit of ours
	suspected             float64 // the same, on the evidence of a first reading alone
	sighted               bool    // the first readings differ too much for that to be spending in the past
	certainty             float64 // 0 alone, 1 in clear company
	counted, countedAt    float64 // the ratio that a window last showed
	countedOver           float64 // and its length
	metUntil              float64 // when the last reading that showed others is forgotten
	misfits               int
}

// first takes in a first reading. It cannot tell company from spending in the past,
// so it only makes us wary until the next ones.
func (c *company) first(at, ours, theirs, noise float64) {
	c.at, c.theirs = at, min(theirs, 0) // calls that it lacks will show in the next ones
	if theirs > noise+ours/2 {
		c.misfits = enoughMisfits
	}
	if c.suspected = max(0, 2*(theirs-noise+1)/max(ours, tick)); c.suspected > 2*largestFleet {
		c.suspected = 2 // no fleet that started with us has spent so much
	}
	c.suspected = min(c.suspected, mostSuspected)
}

// sight takes in that others have started with us, and spend so much for each unit that we do.
func (c *company) sight(others float64) {
	c.suspected, c.sighted = max(c.suspected, min(others, largestFleet)), true
}

// note takes in what we and others spent between two readings of a limit that
// returns at rate. Up to noise may be rounding or reordering.
func (c *company) note(at, ours, theirs, noise, rate float64) {
	gap := max(0, at-c.at)
	keep := max(math.Exp(-gap/clamp(memoryPerNoise*noise/rate, companyMemory, longestMemory)), leastKept)
	// Others never give back, so a reading that says they did shows the noise.
	if c.jitter *= keep; -theirs > noise {
		c.jitter = max(c.jitter, -theirs)
	}
	noise = max(noise, c.jitter)
	c.at = at
	c.ours = max(0, c.ours*keep+ours)
	c.theirs = max(c.theirs*keep+theirs, -2*noise-c.ours/4)
	c.elapsed = c.elapsed*keep + gap
	c.ratio = clamp((c.theirs-noise)/max(c.ours, tick), 0, mostCompany)

	shown := clamp((c.ratio-faintCompany)/(clearCompany-faintCompany), 0, 1)
	c.certainty = clamp(shown, c.certainty-gap/certaintyFade, c.certainty+gap/certaintyRise*max(1, c.ratio))
	if c.misfits++; c.theirs <= noise+misfitShare*c.ours && c.misfits <= enoughMisfits {
		c.misfits = 0
	}
}

// recount replaces the estimate with what a window of this length holds, which is a
// better memory than ours.
func (c *company) recount(at, ours, theirs, length float64) {
	if since := at - c.countedAt; c.counted >= 1 && at > length {
		// Our pace is a fact and the length a guess, so a new length changes our part.
		part, was := ours/(ours+theirs), min(1, length/c.countedOver/(1+c.counted))
		part += (was - part) * math.Exp(-since/(partMemory*length))
		ours, theirs = part*(ours+theirs), (1-part)*(ours+theirs)
	}
	c.ours, c.theirs, c.elapsed, c.ratio = ours, theirs, length, min(theirs/ours, mostCompany)
	c.counted, c.countedAt, c.countedOver = c.ratio, at, length
	c.certainty = max(c.certainty, clamp((c.ratio-faintCompany)/(clearCompany-faintCompany), 0, 1))
}

// reconsider takes in a reading from after the first one arrived, which shows others or does not.
func (c *company) reconsider(shown bool) {
	if c.suspected *= suspicionKept; shown {
		c.metUntil = c.at + certaintyFade
	} else {
		c.suspected /= 3
	}
}

func (c *company) forget(suspected float64) {
	*c = company{at: c.at, suspected: suspected, metUntil: c.metUntil}
}

// present reports whether there is any sign of company to ease off for.
func (c *company) present() bool { return c.certainty > 0 || c.suspected >= wary }

// met reports whether others have lately been seen, however little they spent. They may
// only have eased off.
func (c *company) met() bool { return c.certainty > 0 || c.at < c.metUntil }

// size returns how much others may spend for each unit that we do.
func (c *company) size() float64 { return max(c.ratio, c.suspected) }

// apparent returns the ratio as the readings have it, with nothing put down to noise.
func (c *company) apparent() float64 { return clamp(c.theirs/max(c.ours, 1), 0, mostSuspected) }

// unseen estimates what others have spent in the blind seconds since the last
// reading, during which we spent unconfirmed.
func (c *company) unseen(unconfirmed, blind, most, rate float64) float64 {
	const longestBlind = 45.0 // seconds; others ease off too
	// Suspicion alone stands for no more than most.
	unseen := max(c.ratio*unconfirmed, min(c.suspected*unconfirmed, most))
	if c.certainty > 0 && c.elapsed > 0 {
		theirs := min(c.ratio*c.ours/c.elapsed, rate*c.ratio/(1+c.ratio))
		unseen = max(unseen, theirs*min(blind, longestBlind))
	}
	return unseen
}
