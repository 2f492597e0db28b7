// Package bucket is a client's model of a server's rate limits.
//
// [Bucket] is a plain token bucket that allows debt. [Limit] follows one limit
// that the server reports in headers, whatever algorithm lies behind it.
// [Hidden] infers a limit that shows only in refusals.
//
// Everything here is arithmetic on an instant passed in: nothing sleeps, reads
// the clock or is safe for concurrent use.
package bucket

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Forever is the longest wait that this package reports.
const Forever = 365 * 24 * time.Hour

// Bucket refills continuously up to its size. Its level is negative in debt.
type Bucket struct {
	tokens     *rate.Limiter
	burst      int
	scale      float64 // the limiter counts whole tokens; this many make one of ours
	size, rate float64

	at      time.Time // latest instant seen: a limiter mints tokens if time runs backwards
	level   float64   // as of at
	filling float64   // seconds spent below full, up to at
	full    float64   // seconds since it was last below full, as of at
}

// New returns a full bucket that refills at perSecond. Both numbers must be
// positive.
func New(now time.Time, size, perSecond float64) *Bucket {
	b := &Bucket{at: now}
	b.rebuild(size, perSecond, size)
	return b
}

// Level returns what the bucket holds.
func (b *Bucket) Level(now time.Time) float64 {
	elapsed := seconds(b.at, now)
	if elapsed <= 0 {
		return b.level
	}
	filling := min(elapsed, (b.size-b.level)/b.rate)
	b.filling += filling
	b.full += elapsed - filling
	if b.at, b.level = now, b.size; filling == elapsed {
		b.level = min(b.size, b.tokens.TokensAt(now)/b.scale)
	}
	return b.level
}

// Charge takes n, into debt if need be. A negative n is a refund, which never
// lifts the level above the size.
func (b *Bucket) Charge(now time.Time, n float64) {
	n = max(n, b.Level(now)-b.size)
	whole := int(min(math.Round(n*b.scale), math.MaxInt/2))
	if whole == 0 {
		return
	}
	if whole > b.burst {
		// A limiter refuses more than its burst, and raising the burst adds nothing.
		b.tokens.SetBurstAt(b.at, whole)
		defer b.tokens.SetBurstAt(b.at, b.burst)
	}
	b.tokens.ReserveN(b.at, whole)
	b.level, b.full = min(b.size, b.level-float64(whole)/b.scale), 0
}

// Resize changes the size and the rate. It adds nothing to the level.
func (b *Bucket) Resize(now time.Time, size, perSecond float64) {
	if size != b.size || perSecond != b.rate {
		b.rebuild(size, perSecond, b.Level(now))
	}
}

// Wait returns how long it takes until the bucket holds need. A need above the
// size is met once the bucket has stood full for as long as the excess would
// have taken to refill.
func (b *Bucket) Wait(now time.Time, need float64) time.Duration {
	b.Level(now)
	return duration(b.shortBy(need))
}

// shortBy is Wait in seconds, from the latest instant seen.
func (b *Bucket) shortBy(need float64) float64 {
	short := need - b.level - b.full*b.rate
	if short <= 1/b.scale {
		return 0
	}
	return short / b.rate
}

func (b *Bucket) set(now time.Time, level float64) {
	b.Charge(now, b.Level(now)-level)
}

func (b *Bucket) rebuild(size, perSecond, level float64) {
	const finest = 1 << 16
	b.scale = min(finest, math.MaxInt/256/size)
	b.size, b.rate, b.level, b.full = size, perSecond, size, 0
	b.burst = int(math.Ceil(size * b.scale))
	b.tokens = rate.NewLimiter(rate.Limit(perSecond*b.scale), b.burst)
	b.set(b.at, level)
}

// seconds is Duration.Seconds without its two divisions, which show on every call.
func seconds(from, to time.Time) float64 { return float64(to.Sub(from)) * 1e-9 }

// duration rounds up, so that a caller who waits this long finds the wait over.
func duration(secs float64) time.Duration {
	switch {
	case secs <= 0:
		return 0
	case secs < Forever.Seconds():
		return time.Duration(secs*1e9) + time.Microsecond
	}
	return Forever
}

func clamp(x, low, high float64) float64 { return max(low, min(x, high)) }
