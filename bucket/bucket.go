package bucket

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Bucket refills continuously up to its size. Its level is negative in debt.
type Bucket struct {
	tokens     *rate.Limiter
	burst      int
	scale      float64 // the limiter counts whole tokens; this many make one of ours
	size, rate float64

	at      time.Time // of the latest change: a limiter mints tokens if time runs backwards
	level   float64   // as of at
	filling float64   // seconds spent below full, up to at

	// Far from the limit, a charge is made good before the next comes. So the limiter
	// hears of a charge on a full bucket only if that still counts at the next change.
	untold int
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
	if !now.After(b.at) || b.level == b.size {
		return b.level
	}
	if level := b.level + seconds(b.at, now)*b.rate; level >= b.size || b.untold != 0 {
		return min(b.size, level)
	}
	return min(b.size, b.tokens.TokensAt(now)/b.scale)
}

// Charge takes n, into debt if need be. A negative n is a refund, which never
// lifts the level above the size.
func (b *Bucket) Charge(now time.Time, n float64) {
	b.advance(now)
	whole := int(min(math.Round(max(n, b.level-b.size)*b.scale), math.MaxInt/2))
	if whole == 0 {
		return
	}
	b.tell()
	if b.untold = whole; b.level < b.size {
		b.tell()
	}
	b.level = min(b.size, b.level-float64(whole)/b.scale)
}

func (b *Bucket) tell() {
	if b.untold == 0 {
		return
	}
	if b.untold > b.burst {
		// A limiter refuses more than its burst, and raising the burst adds nothing.
		b.tokens.SetBurstAt(b.at, b.untold)
		defer b.tokens.SetBurstAt(b.at, b.burst)
	}
	b.tokens.ReserveN(b.at, b.untold)
	b.untold = 0
}

// Resize changes the size and the rate. It adds nothing to the level.
func (b *Bucket) Resize(now time.Time, size, perSecond float64) {
	if size != b.size || perSecond != b.rate {
		b.advance(now)
		b.rebuild(size, perSecond, b.level)
	}
}

// Wait returns how long it takes until the bucket holds need. A need above the
// size is met once the bucket has stood full for as long as the excess would
// have taken to refill.
func (b *Bucket) Wait(now time.Time, need float64) time.Duration {
	return duration(b.secondsUntil(now, need))
}

func (b *Bucket) secondsUntil(now time.Time, need float64) float64 {
	short := need - b.level - max(0, seconds(b.at, now))*b.rate
	if short <= 1/b.scale {
		return 0
	}
	return short / b.rate
}

// filled returns the seconds for which the bucket has been below full, and so refilling.
func (b *Bucket) filled(now time.Time) float64 {
	return b.filling + clamp(seconds(b.at, now), 0, (b.size-b.level)/b.rate)
}

func (b *Bucket) advance(now time.Time) {
	if !now.After(b.at) {
		return
	}
	level := b.Level(now)
	if level < b.size {
		b.tell()
	}
	b.filling, b.level, b.at, b.untold = b.filled(now), level, now, 0
}

func (b *Bucket) set(now time.Time, level float64) {
	b.advance(now)
	b.Charge(now, b.level-level)
}

func (b *Bucket) rebuild(size, perSecond, level float64) {
	const finest = 1 << 16
	b.scale = min(finest, math.MaxInt/256/size)
	b.size, b.rate, b.level, b.untold = size, perSecond, size, 0
	b.burst = int(math.Ceil(size * b.scale))
	b.tokens = rate.NewLimiter(rate.Limit(perSecond*b.scale), b.burst)
	b.set(b.at, level)
}
