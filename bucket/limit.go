package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// Limit follows one limit that a server reports.
//
// It runs open loop: calls are charged as they are sent. A response's headers are
// old news, so [Limit.Observe] takes them as the level when that call was sent,
// and replays what has happened since. Each call in flight is thus counted once,
// in constant time.
type Limit struct {
	epoch   time.Time // zero on the clock of seconds used within
	born    float64   // when the first reading arrived
	unit    headers.Unit
	reserve float64

	size        float64
	sizeStated  bool
	kind        Kind
	length      float64 // seconds in which the whole size returns
	chargedLate bool    // the server counts a call only when it completes

	unreserved int // readings in a row that left too much for a server that reserves

	streamed float64 // output since the last reading

	account account // what we have sent
	last    lastReading
	bucket  *Bucket // the model of a Continuous limit
	window  window  // the model of the other kinds
	refill  refill  // which of the two applies
	burst   burst
	stamps  stamps
	crowd   crowd
	rivals  rivals

	caution   float64 // extra margin after refusals
	blockedAt float64 // when a window last had no room
}

// lastReading is the newest reading that has been applied.
type lastReading struct {
	point               // at which the server took it
	remaining, rounding float64
	arrived             float64
	agreed              int  // readings in a row, up to it, that were as we expected
	atEnd               bool // and every call that ends brings another
}

// NewLimit starts to follow a limit from its first reading, which must have a
// known Remaining. Charge the calls already sent, the first of them at since,
// and then pass the reading to [Limit.Observe]. The share reserve of the limit is
// left for others.
func NewLimit(since, now time.Time, first headers.Limit, reserve float64) *Limit {
	l := &Limit{epoch: since, unit: first.Unit, reserve: reserve, chargedLate: first.Cost.Known, blockedAt: math.Inf(-1)}
	l.born, l.window.exact = l.clock(now), first.Unit == headers.Requests
	if first.Reset.Known {
		l.window.best = cautiousWithReset
	}
	l.readShape(l.born, l.born, 0, &Reading{Limit: first})
	l.refill = refill{} // Observe shows it the same reading again
	l.bucket = New(since, l.size, l.Rate())
	l.last.remaining, l.stamps.arrivedLast = l.size, l.size
	return l
}

// Kind returns the algorithm that best explains the readings.
func (l *Limit) Kind() Kind { return l.kind }

// Size returns the whole limit, and whether the server stated it. If not, it is
// a guess from what has been seen to remain.
func (l *Limit) Size() (size float64, stated bool) { return l.size, l.sizeStated }

// Window returns the time in which the whole limit returns.
func (l *Limit) Window() time.Duration {
	return time.Duration(clamp(l.length*1e3+0.5, 1, 1e12)) * time.Millisecond
}

// Rate returns how much of the limit returns in a second, on average.
func (l *Limit) Rate() float64 { return l.size / l.length }

// Level returns what is believed to remain.
func (l *Limit) Level(now time.Time) float64 {
	if l.kind == Continuous {
		return l.bucket.Level(now)
	}
	return l.size - l.window.predict(l.size, l.clock(now), l.window.history.total)
}

// ChargedLate reports whether the server counts a call, output included, only
// when it completes.
func (l *Limit) ChargedLate() bool { return l.chargedLate }

// Fits reports whether our own charges explain the recent readings.
func (l *Limit) Fits() bool { return l.crowd.misfits < enoughMisfits }

// Unreserved reports whether a run of readings shows that the server does not take
// what calls hold, as [Cost.Taken] said. One reading may, since refill makes up for long calls.
func (l *Limit) Unreserved() bool { return l.unreserved >= 20 }

// Streamed tells the Limit how much output streams have carried since its last
// reading. That gives away long answers, of which holds know nothing until they end.
func (l *Limit) Streamed(tokens float64) { l.streamed = tokens }

// Recost tells the Limit that calls are costed by another rule from now on, so
// that the old rule's errors are not taken for company.
func (l *Limit) Recost() { l.crowd.forget(l.crowd.ratio) }

// Company returns how much others seem to spend on the limit for each unit that we do.
func (l *Limit) Company() float64 { return l.crowd.company() }

// Expect warns the Limit of company that another limit has shown.
func (l *Limit) Expect(company float64) { l.crowd.hunch = max(l.crowd.hunch, company) }

// Share says whether the processes that use this limit divide it by other means.
// If so, the Limit does not ease off for them.
func (l *Limit) Share(shared bool) { l.crowd.managed = shared }

// readShape updates the size, kind and window from a reading of a call that was
// sent age seconds ago at the given cost.
func (l *Limit) readShape(at, age, cost float64, r *Reading) {
	if l.unit != headers.Requests {
		cost /= 2 // an estimate, and a size too large would pass for quota to come
	}
	size, stated := max(l.size, r.Remaining.Value+cost, 1), r.Limit.Limit
	l.sizeStated = stated.Known && stated.Value > 0 && stated.Value >= r.Remaining.Value-r.Rounding
	if l.sizeStated {
		size = max(stated.Value, 1)
	}
	if size != l.size {
		l.refill.fits = 0
	}
	l.size, l.window.stated = size, r.Window.Seconds()
	if l.sizeStated {
		l.refill.note(at, age, size, r)
	}
	l.pickKind()
}

// guessSize changes an unstated size between readings, and keeps the level.
func (l *Limit) guessSize(now time.Time, size float64) {
	w := &l.window
	for _, a := range [...]*anchor{&w.latest, &w.trial, &w.peak} {
		a.used += size - l.size
	}
	l.size = size
	l.bucket.Resize(now, size, l.Rate())
}

func (l *Limit) pickKind() {
	if length, ok := l.refill.window(l.size); ok {
		l.kind, l.length = Continuous, length
		return
	}
	best := shapes[l.window.best]
	l.kind, l.length = best.kind, l.window.length(best)
	if l.kind != Continuous && l.window.exact {
		l.caution = 0 // any part of a call would cost a whole one in every window
	}
}

// span is the size that margins are shares of: at most a minute's refill, so that
// a daily limit does not keep back an hour's worth.
func (l *Limit) span() float64 { return l.size * min(1, minute/l.length) }

func (l *Limit) clock(now time.Time) float64 { return seconds(l.epoch, now) }
