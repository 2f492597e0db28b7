package bucket

import (
	"math"

	"github.com/pacer/pacer/headers"
)

const minute = 60.0

// usualWindows are the likeliest windows, in seconds and in order of preference.
var usualWindows = []float64{minute, 3600, 86400, 30 * 86400, 10, 1}

// refill tests whether a limit is a continuous bucket, and finds its rate. A
// bucket's reset is the time until it is full, so deficit / reset is the same in
// every reading, whoever else draws on it. No window keeps that up for long.
type refill struct {
	low, high  float64 // the rates that fit the readings so far
	fits       int     // readings behind low and high
	misfits    int     // readings in a row that did not fit
	odd        int     // readings among the fits that did not
	doubtUntil float64 // at the earliest; 0 if there is no doubt
	step       float64 // seconds to which resets are rounded
	longest    float64 // reset among the readings that fit

	likely, weight float64 // mean window that the deeper of them point to
	tried          float64 // a rate in place of the guess, or 0
}

// note takes in a reading whose call was sent age seconds ago.
func (f *refill) note(now, age, size float64, r *Reading) {
	if !r.Reset.Known {
		return
	}
	f.step = r.ResetStep.Seconds()
	low, high := ratesThatFit(age, size, r)
	if r.Window > 0 {
		stated := size / r.Window.Seconds()
		low, high = max(low, stated), min(high, stated)
	}
	if f.fits > 0 {
		if max(low, f.low) <= min(high, f.high) {
			f.low, f.high = max(low, f.low), min(high, f.high)
			f.fits, f.misfits, f.longest = f.fits+1, 0, max(f.longest, r.Reset.Value.Seconds())
			f.estimate(size, r)
			// A sliding window that is in use has resets too short to measure a rate by.
			if now > f.doubtUntil && f.fits >= 6+8*f.odd && !math.IsInf(f.high, 1) && size >= 5*f.step*f.low {
				f.doubtUntil = 0
			}
			return
		}
		// One odd reply does not outweigh a record.
		if f.misfits++; f.misfits < min(3, f.fits) {
			f.odd++
			return
		}
	}
	if f.fits > 0 || low > high {
		f.doubtUntil = now + 2*minute + min(r.Reset.Value.Seconds(), minute)
	}
	f.low, f.high, f.fits, f.misfits, f.longest = low, high, 1, 0, r.Reset.Value.Seconds()
	f.odd, f.likely, f.weight, f.tried = 0, 0, 0, 0
}

// explore raises the rate of a small bucket that stands nearly full while we hold
// calls back. Its resets are then too short to show how fast it refills.
func (f *refill) explore(size, rate, level, remaining float64) {
	full := remaining >= 0.7*size-1 || f.longest <= 1 && remaining >= size-rate-1 // a window counts a second's calls
	switch {
	case f.fits >= 6 && f.step >= 1 && size <= 10*rate && size > 1.5*rate && level < size/3 && full && f.high > 1.1*rate:
		if f.tried = 1.03 * rate; remaining >= size-1 {
			f.tried = 1.1 * rate
		}
	case f.tried > 0 && remaining < size/5:
		f.tried = 0.98 * rate
	}
}

// estimate takes a reset as rounded up, and a count as rounded down.
func (f *refill) estimate(size float64, r *Reading) {
	if deficit := size - r.Remaining.Value - 0.5; f.step >= 1 && r.ResetAt.IsZero() && deficit > 2 {
		weight := deficit * deficit
		f.weight += weight
		f.likely += (size*(r.Reset.Value.Seconds()-f.step/2)/deficit - f.likely) * weight / f.weight
	}
}

// window returns the seconds that the bucket takes to fill, if it is a bucket.
func (f *refill) window(size float64) (float64, bool) {
	if f.fits == 0 || f.doubtUntil > 0 || f.low > f.high {
		return 0, false
	}
	switch {
	case f.tried >= size/1.5 && f.high >= size:
		return 1, true
	case f.tried > f.low:
		return size / min(f.tried, f.high), true
	}
	for _, w := range usualWindows {
		if rate := size / w; f.low <= rate && rate <= f.high {
			return w, true
		}
	}
	// Resets in whole seconds leave a short window in much doubt, and at the slowest
	// rate the bucket would stand full and never show more.
	if w := math.Round(f.likely); w >= 2 && f.low <= size/w && size/w <= f.high {
		return w, true
	}
	if f.low > 0 {
		return size / f.low, true
	}
	return size / f.high, true
}

// ratesThatFit bounds deficit / reset, given how both were rounded.
func ratesThatFit(age, size float64, r *Reading) (low, high float64) {
	shortest, longest := timeToFull(age, r.Limit)
	deficit := size - r.Remaining.Value
	least, most := deficit-r.Rounding-1, deficit+r.Rounding+0.5
	if r.Unit == headers.Requests && deficit == 1 && !r.Refused {
		least = 1 // the call itself
	}
	high = math.Inf(1)
	if r.Remaining.Value <= r.Rounding && r.Unit != headers.Requests {
		most *= 2 // an empty bucket may hide a debt
	}
	if shortest > 0 {
		high = most / shortest * 1.001
	}
	if least > 0 {
		low = least / max(longest, 1e-3) * 0.999
	}
	return low, high
}

// timeToFull bounds the reset as it stood when the server stamped it.
func timeToFull(age float64, r headers.Limit) (shortest, longest float64) {
	reset, step := r.Reset.Value.Seconds(), r.ResetStep.Seconds()
	if r.ResetAt.IsZero() {
		return reset - step, reset + step
	}
	// An absolute reset was read against a Date in whole seconds, and may have
	// been stamped at any time since the call was sent.
	return reset - step - 1, reset + step + 1 + age
}
