package governor

import "time"

const (
	// The breaker opens after this many failures in a row, over at least this long.
	// A shorter outage is ridden out by retries.
	breakerFailures = 8
	breakerAfter    = 20 * time.Second

	// Failures further apart than this are not one outage.
	breakerMemory = 5 * time.Minute

	firstProbeGap = 5 * time.Second
	lastProbeGap  = 30 * time.Second
)

// breaker fails calls fast while a server keeps failing. Probes go by the clock,
// so one that never ends does not hold up the next.
type breaker struct {
	failures    int
	first, last time.Time
	open        bool
	probing     bool
	probeAt     time.Time
	gap         time.Duration
}

func (b *breaker) allow(now time.Time) (allowed, probe bool) {
	if !b.open {
		return true, false
	}
	if now.Before(b.probeAt) {
		return false, false
	}
	b.gap = min(2*b.gap, lastProbeGap)
	b.probing, b.probeAt = true, now.Add(b.gap)
	return true, true
}

// abandonProbe lets the next call probe, since this one showed nothing.
func (b *breaker) abandonProbe(now time.Time) {
	if b.open {
		b.probing, b.probeAt = false, now
	}
}

// failed reports whether this failure opened the breaker.
func (b *breaker) failed(now time.Time) (opened bool) {
	if b.failures == 0 || !b.open && now.Sub(b.last) > breakerMemory {
		b.failures, b.first = 0, now
	}
	b.failures++
	b.last, b.probing = now, false
	if b.open || b.failures < breakerFailures || now.Sub(b.first) < breakerAfter {
		return false
	}
	b.open, b.gap, b.probeAt = true, firstProbeGap, now.Add(firstProbeGap)
	return true
}

// answered closes the breaker, and reports whether it was open. The count stays
// until a body ends well, because a stream can still turn out to be an error.
func (b *breaker) answered() (closed bool) {
	closed, b.open, b.probing = b.open, false, false
	return closed
}

func (b *breaker) state() string {
	switch {
	case b.probing:
		return "probing"
	case b.open:
		return "open"
	}
	return "closed"
}
