package bucket

import (
	"cmp"
	"time"

	"github.com/pacer/pacer/headers"
)

// Reported follows one limit that a server shows in headers.
//
// It runs open loop: calls are charged as they are sent. A response's headers are
// old news, so a reading is taken as the level when the server stamped it, and what
// has happened since is replayed. Each call in flight is thus counted once.
type Reported struct {
	clock
	Sharing
	name string
	unit headers.Unit

	size   float64
	stated bool    // the server gives the size; if not, it is the most that was seen to remain
	window float64 // seconds, if the server states them
	named  float64 // the same, if a refusal does
	most   float64 // that a call has found there
	born   float64 // when the first reading arrived

	books   books
	last    lastReading
	newest  struct{ sent, remaining float64 } // the reading of the latest call that has brought one
	lowest  trough
	samples []sample
	poll    poll
	fit     fitSchedule
	company company
	squeeze squeeze
	vacancy vacancy
	pacer   pacer // of our share, in company

	// bucket is the model in force while the poll agrees that the limit is one.
	bucket     *Bucket
	isBucket   bool
	stampsLate bool // the poll agrees that readings are taken when the server answers

	othersAt   float64 // of the last reading that only company explains; 0 without one
	recalled   *server // what an earlier run found, or this one under another size
	unreserved int     // readings in a row that left too much for a server that reserves
}

// Sharing says how a limit is shared with others on the same key.
type Sharing struct {
	Reserve float64 // the share that is left for them
	Managed bool    // our own fleet divides the rest by other means, so company is no cause to ease off
}

// lastReading is the newest reading that has been applied.
type lastReading struct {
	point               // at which the server took it
	remaining, rounding float64
	arrived             float64
	reset               float64 // the earliest instant that its reset may mean; never without one
	agreed              int     // readings in a row, up to it, that were as we expected
	atEnd               bool    // and every call that ends brings another
}

// NewReported starts to follow a limit. Send it the calls in flight, the first of
// which left at since, and then the event with the first reading. A reading with no
// count must have a size and a window.
func NewReported(since time.Time, first headers.Limit, sharing Sharing) *Reported {
	l := &Reported{clock: clock{since}, Sharing: sharing, name: first.Name, unit: first.Unit, born: never}
	l.readShape(&first, 0)
	l.bucket = New(since, l.size, l.size/max(l.window, minute))
	l.poll.choose([]server{{kind: SlidingWindow, size: l.size, length: l.size / l.bucket.rate, weight: 1}})
	l.last = lastReading{point: point{at: -tick}, remaining: l.size, reset: never}
	l.books.log.keep = logLife(l.window)
	return l
}

// RecallReported follows a limit from the state that an earlier run saw at the given time.
func RecallReported(at time.Time, s State, sharing Sharing) *Reported {
	l := &Reported{clock: clock{at}, Sharing: sharing, name: s.Name, unit: s.Unit, size: s.Size, stated: s.Stated, born: -never}
	known := recallServer(l.clock, s)
	known.limit = s.Size
	l.recalled, l.isBucket = &known, s.Kind == Continuous
	l.poll.choose([]server{known})
	l.bucket = New(at, s.Size, s.Rate())
	l.bucket.set(at, s.Level)
	l.books.log.keep = logLife(known.length)
	l.books.log.add(-2*tick, s.Size-s.Level)
	l.last = lastReading{point: point{at: -tick}, remaining: s.Level, reset: never}
	return l
}

// logLife returns for how many seconds spending matters under a window.
func logLife(length float64) float64 { return 4 * max(length, minute) }

// Apply implements [Limiter].
func (l *Reported) Apply(e *Event) {
	switch e.Kind {
	case Sent:
		l.charge(e)
	case Withdrawn:
		l.refund(e.At, e.Ticket)
	case Refused:
		l.refund(e.At, e.Ticket)
		if l.books.refused.keep = l.books.log.keep; l.exact() {
			l.books.refused.add(l.at(e.At), 1)
		}
		if e.Refusal.Blamed && e.Refusal.First {
			l.poll.refused(l.at(e.At), e.Ticket.risk, e.Outlook.Lag)
			l.fit.next, l.named = -never, cmp.Or(e.Refusal.Window.Seconds(), l.named)
		}
		if r := e.Reading; e.Refusal.Blamed && (r == nil || !r.Remaining.Known) && l.last.call > 0 {
			// The refusal itself shows that nothing remains.
			e.Reading = &headers.Limit{
				Limit: headers.Optional[float64]{Value: l.size, Known: l.stated}, Remaining: headers.Optional[float64]{Known: true},
				Window: time.Duration(l.window * float64(time.Second)),
			}
			defer func() { e.Reading = r }()
		}
		l.read(e)
	case Answered:
		l.read(e)
	case Woken:
		l.wake(e.At)
	case Settled:
		l.settle(e)
	case Sighted:
		l.company.sight(e.Rivals)
	case Repriced:
		l.company.forget(l.company.ratio) // the old rule's errors were not company
		if !l.isBucket {
			l.company.forget(0)
		}
	}
}

// State implements [Limiter].
func (l *Reported) State(now time.Time) State {
	s := l.poll.best()
	state := State{Name: l.name, Unit: l.unit, Kind: s.kind, Size: s.size, Stated: l.stated, Level: l.level(now), Window: windowOf(s.length)}
	if l.isBucket {
		state.Kind, state.Size, state.Window = Continuous, l.bucket.size, windowOf(l.bucket.size/l.bucket.rate)
	} else if s.periodic() {
		state.Edge = l.time(s.end)
	}
	state.Company = l.company.ratio * l.company.certainty
	return state
}

// Size returns the whole limit, and whether the server stated it.
func (l *Reported) Size() (size float64, stated bool) { return l.size, l.stated }

// Rate returns how much of the limit returns in a second, and in how many seconds all of it does.
func (l *Reported) Rate() (perSecond, length float64) {
	// The first readings cannot always tell a short window from the end of a long one.
	long := func(s *server) bool { return s.length >= minute }
	if l.last.at < l.born && !long(l.poll.best()) && l.poll.share(long) > gamble {
		s := l.poll.likeliest(long)
		return l.size / s.length, s.length
	}
	if l.isBucket {
		return l.bucket.rate, l.bucket.size / l.bucket.rate
	}
	return l.poll.best().rate(), l.poll.best().length
}

// IsBucket reports whether the limit is known to refill continuously.
func (l *Reported) IsBucket() bool { return l.isBucket }

// Far reports whether readings have long been as expected, and leave us alone with most of the limit.
func (l *Reported) Far() bool {
	return l.last.agreed >= maxSamples && l.last.remaining > l.size/2 && !l.company.present()
}

// Fits reports whether our own charges explain the recent readings.
func (l *Reported) Fits() bool { return l.company.misfits < enoughMisfits }

// Unreserved reports whether a run of readings shows that the server does not take
// what calls hold, as [Cost.Reserved] said. One reading may, since refill makes up
// for long calls.
func (l *Reported) Unreserved() bool {
	const enough = 20
	return l.unreserved >= enough
}

func (l *Reported) level(now time.Time) float64 {
	if l.isBucket {
		return l.bucket.Level(now)
	}
	s, at := l.poll.best(), l.at(now)
	return s.size - s.predict(&l.books.log, l.books.log.total, at, l.poll.slack(s, at))
}

// exact reports whether our charges are the server's, and not estimates.
func (l *Reported) exact() bool { return l.unit == headers.Requests }

// span is the size that margins are shares of: at most a minute's refill, so that
// a daily limit does not keep back an hour's worth.
func (l *Reported) span() float64 { return min(l.bucket.size, minute*l.bucket.rate) }

// others returns how much others may spend for each unit that we do, and that we must allow for.
func (l *Reported) others() float64 {
	if l.Managed {
		return 0
	}
	return l.company.size()
}

func (s *server) periodic() bool {
	return s.kind == SlidingCounter || s.kind == FixedWindow && !s.opened
}

// recallServer returns the server that a State describes. Without an edge, a window
// is taken to slide, which is safe for every kind.
func recallServer(c clock, s State) server {
	known := server{kind: s.Kind, size: s.Size, length: max(s.Window.Seconds(), tick), weight: 1}
	known.anchor = anchor{at: -tick, total: s.Size - s.Level, used: s.Size - s.Level, scale: 1}
	if !s.Edge.IsZero() {
		known.early, known.end = c.at(s.Edge), c.at(s.Edge)
	} else if known.periodic() {
		known.kind = SlidingWindow
	}
	return known
}
