package governortest

import (
	"slices"
	"time"
)

// A bucket holds a minute's quota. Output drains it steadily while it is being
// generated; that is worked out when the level is next needed, so it takes no timers.
type bucket struct {
	size    float64 // zero if there is no such limit
	level   float64
	at      time.Time
	drain   float64  // per second, at the instant at
	changes []change // to drain, still to come, in order
}

type change struct {
	at    time.Time
	drain float64
}

func (b *bucket) limited() bool { return b.size > 0 }

func (b *bucket) resize(size int) {
	if !b.limited() {
		b.level = float64(size)
	}
	b.size = float64(max(size, 0))
	b.level = min(b.level, b.size)
}

func (b *bucket) advance(now time.Time) {
	for len(b.changes) > 0 && !b.changes[0].at.After(now) {
		b.flowUntil(b.changes[0].at)
		b.drain += b.changes[0].drain
		b.changes = b.changes[1:]
	}
	if len(b.changes) == 0 {
		b.drain = 0 // sheds rounding error
	}
	b.flowUntil(now)
}

func (b *bucket) flowUntil(t time.Time) {
	if t.After(b.at) {
		b.take((b.drain - b.size/60) * t.Sub(b.at).Seconds())
		b.at = t
	}
}

// take removes n, or returns it if it is negative.
func (b *bucket) take(n float64) {
	if b.limited() {
		b.level = min(b.size, b.level-n)
	}
}

// flow drains perSecond more between two instants that are not in the past.
func (b *bucket) flow(from, to time.Time, perSecond float64) {
	if !b.limited() {
		return
	}
	for _, c := range []change{{from, perSecond}, {to, -perSecond}} {
		i, _ := slices.BinarySearchFunc(b.changes, c.at, func(c change, t time.Time) int { return c.at.Compare(t) })
		b.changes = slices.Insert(b.changes, i, c)
	}
}

// until returns how long refilling takes to bring the level to n.
func (b *bucket) until(n float64) time.Duration {
	if !b.limited() || b.level >= n {
		return 0
	}
	return time.Duration((n - b.level) / b.size * float64(time.Minute))
}
