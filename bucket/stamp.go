package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// Two calls sent within reorderSpan seconds often reach the server in the other
// order. With a new connection or a busy machine, one can overtake another that
// was sent as much as overtakeSpan before it.
const (
	reorderSpan  = 0.2
	overtakeSpan = 4.0
)

// stamp is the point in our books at which the server took a reading, and how far
// the order of calls leaves that in doubt.
type stamp struct {
	point
	earlier, later float64 // cost of the calls just before and after
	overtaken      float64 // of all earlier calls that may not have arrived
}

// stamps weighs the two moments at which a bucket's readings may have been taken.
// Under the right one, remaining plus what we had spent, less what had refilled,
// is the same in every reading.
type stamps struct {
	start, end  stampFit
	readings    int
	arrivedLast float64 // remaining in the reading that did
	exactDrops  float64 // fading count of readings that fell by their call's whole usage
}

// showOutput takes in how far a call's reading fell, and reports whether readings
// include the output to the token, as only those taken at completion can. One or
// two may do so by chance.
func (s *stamps) showOutput(drop, input, output float64) bool {
	if s.exactDrops *= 0.8; output > 0 && drop == input+output {
		s.exactDrops++
	}
	return s.exactDrops > 2.2
}

type stampFit struct{ last, scatter float64 }

func (f *stampFit) note(datum, rounding float64) {
	if f.scatter > 0 {
		f.scatter = f.scatter*0.95 + math.Abs(datum-f.last)
	}
	f.last, f.scatter = datum, f.scatter+rounding+1
}

// stampOf works out when the reading of t's call was taken: when the call
// arrived, when it ended, or in between.
func (l *Limit) stampOf(now time.Time, t *Ticket, r *Reading) stamp {
	l.bucket.Level(now)
	at := l.clock(now)
	s, own := stamp{point: t.point}, t.cost.Amount
	switch ago, dated := l.stampedAgo(at-t.at, &r.Limit); {
	case dated && !r.AtEnd:
		s.point, own = l.pointAgo(at, t.point, ago), 0
	case r.AtEnd || l.chargedLate || l.stampedAtEnd(at, t, &r.Limit):
		if l.chargedLate && t.cost.Held == t.cost.Amount && !t.settled {
			l.record(at, known(r.Cost, t.cost.Amount))
		}
		s.point, own = l.present(at), 0
	}

	h := &l.window.history
	s.earlier = max(0, s.logged-own-h.upTo(s.at-reorderSpan))
	s.later = max(0, h.upTo(s.at+reorderSpan)-s.logged)
	if s.unread > 0 {
		s.overtaken = clamp(s.logged-own-h.upTo(s.at-overtakeSpan), 0, max(s.earlier, 2*float64(s.unread)*l.account.typical))
	}
	return s
}

// stampedAgo returns how many seconds ago a reading was taken, if that was well
// after its call was sent. A bucket's absolute reset, less the time to refill its
// deficit, gives the moment away.
func (l *Limit) stampedAgo(age float64, r *headers.Limit) (ago float64, dated bool) {
	if r.ResetAt.IsZero() || l.kind != Continuous || l.chargedLate || r.Remaining.Value <= r.Rounding {
		return 0, false
	}
	if l.window.exact && r.Remaining.Value > l.last.remaining+l.size/4 {
		return 0, false // a slow call's count from long ago, under what may yet prove a window
	}
	ago = max(0, (l.size-r.Remaining.Value)/l.bucket.rate-r.Reset.Value.Seconds())
	return ago, ago < age-3-r.Rounding/l.bucket.rate
}

// pointAgo moves p forward to so many seconds ago.
func (l *Limit) pointAgo(now float64, p point, ago float64) point {
	h := &l.window.history
	p.at = now - ago
	p.logged = max(p.logged, h.upTo(p.at))
	p.spent, p.filling = l.account.spent-(h.total-p.logged), max(p.filling, l.bucket.filling-ago)
	p.unread = l.account.unread
	return p
}

// stampedAtEnd reports whether readings fit the end of their calls much better
// than the start.
func (l *Limit) stampedAtEnd(now float64, t *Ticket, r *headers.Limit) bool {
	b, s := l.bucket, &l.stamps
	if l.kind != Continuous || now-t.at < 1 || !r.ResetAt.IsZero() {
		return false
	}
	if r.Remaining.Value > r.Rounding {
		s.readings++
		s.start.note(r.Remaining.Value+t.spent-b.rate*t.filling, r.Rounding)
		s.end.note(r.Remaining.Value+l.account.spent-b.rate*b.filling, r.Rounding)
	}
	return s.readings >= 20 && s.end.scatter < 0.5*s.start.scatter
}

func known(o headers.Optional[float64], otherwise float64) float64 {
	if o.Known {
		return o.Value
	}
	return otherwise
}
