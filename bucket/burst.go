package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// burst finds a bucket that holds less than the limit that it states, as GCRA
// middleware does when given a burst. Its remaining, plus what refills until its
// reset, is then the same in every reading. Under a window each call lowers that sum.
type burst struct {
	limit      float64 // as stated
	peak       float64 // the most that was seen to remain
	low, high  float64 // the sizes that fit the readings so far
	fits, seen int
}

// restate returns a reading in terms of the bucket's true size, once that is known.
// Its call was sent age seconds ago.
func (b *burst) restate(age float64, r headers.Limit) headers.Limit {
	if r.Unit != headers.Requests || !r.Reset.Known || r.Limit.Value <= 0 {
		return r
	}
	if r.Limit.Value != b.limit {
		*b = burst{limit: r.Limit.Value}
	}
	if b.peak = max(b.peak, r.Remaining.Value); b.peak+1 > 0.9*b.limit {
		return r
	}

	rate := b.limit / minute
	if r.Window > 0 {
		rate = b.limit / r.Window.Seconds()
	}
	shortest, longest := timeToFull(age, r)
	low, high := r.Remaining.Value+rate*shortest, r.Remaining.Value+1+rate*longest
	if b.fits == 0 || low > b.high || high < b.low {
		b.low, b.high, b.fits = low, high, 0
	}
	b.low, b.high, b.fits = max(b.low, low), min(b.high, high), b.fits+1

	size := max(math.Ceil(b.low), b.peak+1)
	// Otherwise most of the limit would return within a second, which is the riskier guess.
	b.seen++
	likely := b.fits == b.seen && b.high < b.limit/2 && r.Reset.Value <= 2*r.ResetStep
	if !likely && float64(b.fits) < high-low+1 || size > b.high || b.high > 0.9*b.limit {
		return r
	}
	r.Limit.Value, r.Window = size, time.Duration(size/rate*float64(time.Second))
	return r
}
