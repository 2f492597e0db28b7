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
	doubtUntil float64 // at the earliest; 0 if there is no doubt
	step       float64 // seconds to which resets are rounded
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
			f.fits, f.misfits = f.fits+1, 0
			// A sliding window that is in use has resets too short to measure a rate by.
			if now > f.doubtUntil && f.fits >= 6 && !math.IsInf(f.high, 1) && size >= 5*f.step*f.low {
				f.doubtUntil = 0
			}
			return
		}
		// One odd reply does not outweigh a record.
		if f.misfits++; f.misfits < min(3, f.fits) {
			return
		}
	}
	if f.fits > 0 || low > high {
		f.doubtUntil = now + 2*minute + min(r.Reset.Value.Seconds(), minute)
	}
	f.low, f.high, f.fits, f.misfits = low, high, 1, 0
}

// window returns the seconds that the bucket takes to fill, if it is a bucket.
func (f *refill) window(size float64) (float64, bool) {
	if f.fits == 0 || f.doubtUntil > 0 || f.low > f.high {
		return 0, false
	}
	for _, w := range usualWindows {
		if rate := size / w; f.low <= rate && rate <= f.high {
			return w, true
		}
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
