package bucket

import (
	"math"
	"time"

	"github.com/pacer/pacer/headers"
)

// reorderSpan is how many seconds apart two calls can be sent and still reach the
// server in the other order.
// A new connection or a busy machine can make it as long as overtakeSpan.
const (
	reorderSpan  = 0.2
	overtakeSpan = 4.0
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

	size       float64
	sizeStated bool
	kind       Kind
	length     float64 // seconds in which the whole size returns

	bucket *Bucket // the model of a Continuous limit
	refill refill
	window window // the model of the other kinds
	crowd  crowd

	chargedLate bool // the server counts a call only when it completes

	unread    int     // calls of which nothing has been heard
	blockedAt float64 // when a window last had no room
	calls     uint64
	spent     float64 // running total of charges
	held      float64 // charged for calls in flight, perhaps not yet by the server
	taken     float64 // likewise, but reserved by the server
	stamps    stamps
	heldEver  float64  // running total of held
	heldPeak  float64  // fading
	refunds   []refund // of calls after the last reading
	latency   float64  // recent mean seconds from charge to settlement
	rounding  float64
	typical   float64 // recent mean charge
	last      Ticket  // of the newest call whose reading was applied
	remaining float64 // in that reading
	readAt    float64 // when it arrived
	newest    float64 // remaining in the reading that arrived last
	trusted   bool    // it agreed with what we expected
	caution   float64 // extra margin after refusals
	checkedAt float64 // when a call last went out
}

type refund struct {
	call   uint64
	amount float64
}

// maxRefunds bounds the refunds on record. One that drops off counts as spent
// until the next reading.
const maxRefunds = 64

// Cost is what one call draws on a limit.
type Cost struct {
	Amount float64
	Held   float64 // the part of Amount that is a guess at output, to be settled
	Taken  bool    // the server takes Held on admission too, and refunds the unused part
	Error  float64 // by what share of itself an estimate like this may be low
}

// unseen returns the part of the charge that the server may not have counted yet.
func (c Cost) unseen() float64 { return c.Held * btof(!c.Taken) }

// Ticket ties a call's response to the state in which it was sent.
type Ticket struct {
	cost     Cost
	call     uint64
	at       float64
	spent    float64
	logged   float64 // spent, without settlements
	held     float64
	heldEver float64
	filling  float64
	unread   int     // earlier calls of which nothing had been heard
	drop     float64 // by how much its reading was below the one before
	read     bool
	settled  bool
}

// NewLimit starts to follow a limit from its first reading, which must have a
// known Remaining. Charge the calls already sent, the first of them at since,
// and then pass the reading to [Limit.Observe]. The share reserve of the limit is
// left for others.
func NewLimit(since, now time.Time, first headers.Limit, reserve float64) *Limit {
	l := &Limit{epoch: since, unit: first.Unit, reserve: reserve}
	l.born = l.clock(now)
	if first.Reset.Known {
		l.window.best = cautiousWithReset
	}
	if first.Cost.Known {
		l.chargedLate = true
	}
	l.readShape(l.born, l.born, 0, first)
	l.refill = refill{} // Observe shows it the same reading again
	l.bucket = New(since, l.size, l.size/l.length)
	l.remaining, l.newest, l.blockedAt = l.size, l.size, math.Inf(-1)
	return l
}

// ChargedLate reports whether the server counts a call, output included, only
// when it completes.
func (l *Limit) ChargedLate() bool { return l.chargedLate }

// Company returns how much others seem to spend on the limit for each unit that we do.
func (l *Limit) Company() float64 { return l.crowd.company() }

// Expect warns the Limit of company that another limit has shown.
func (l *Limit) Expect(company float64) { l.crowd.hunch = max(l.crowd.hunch, company) }

// Fits reports whether our own charges explain the recent readings.
func (l *Limit) Fits() bool { return l.crowd.misfits < enoughMisfits }

// Share says whether processes that use this limit divide it by other means. If
// so, the Limit does not ease off for them.
func (l *Limit) Share(shared bool) { l.crowd.managed = shared }

// Kind returns the algorithm that best explains the readings.
func (l *Limit) Kind() Kind { return l.kind }

// Size returns the whole limit, and whether the server stated it. If not, it is
// the most that was ever seen to remain.
func (l *Limit) Size() (size float64, stated bool) { return l.size, l.sizeStated }

// Window returns the time in which the whole limit returns.
func (l *Limit) Window() time.Duration { return duration(l.length).Round(time.Millisecond) }

// Level returns what is believed to remain.
func (l *Limit) Level(now time.Time) float64 {
	if l.kind == Continuous {
		return l.bucket.Level(now)
	}
	w := &l.window
	return l.size - w.used(shapes[w.best], l.size, w.latest, l.clock(now), w.history.total)
}

// Charge records a call that is being sent.
func (l *Limit) Charge(now time.Time, c Cost) Ticket {
	at := l.clock(now)
	l.bucket.Charge(now, c.Amount)
	if l.chargedLate {
		c.Held = c.Amount
	} else {
		l.record(at, c.Amount)
	}
	l.calls++
	l.unread++
	l.held, l.taken = l.held+c.unseen(), l.taken+c.Held-c.unseen()
	l.heldEver += c.unseen()
	l.typical += (c.Amount - l.typical) / float64(min(l.calls, 32))
	l.crowd.owed += c.Amount
	l.checkedAt = at
	return Ticket{cost: c, call: l.calls, at: at, spent: l.spent, logged: l.window.history.total, held: l.held, heldEver: l.heldEver, filling: l.bucket.filling, unread: l.unread - 1}
}

// Refund gives back the charge of a call that the server did not take.
func (l *Limit) Refund(now time.Time, t *Ticket) {
	if t.settled {
		return
	}
	// Tickets hold the running total, so the charge stays in it and is noted apart.
	if t.call > l.last.call {
		l.refunds = append(l.refunds[max(0, len(l.refunds)-maxRefunds):], refund{t.call, t.cost.Amount})
	}
	l.end(t)
	l.bucket.Charge(now, -t.cost.Amount)
}

// Settle ends a call that used the given input and output. The held part of its
// charge gives way to the real output. The rest stands once a reading has shown
// what the server counted, since servers often count by an estimate of their own.
// It returns what this adds to the charge.
func (l *Limit) Settle(now time.Time, t *Ticket, input, output float64) (extra float64) {
	if t.settled {
		return 0
	}
	l.end(t)
	l.latency += (l.clock(now) - t.at - l.latency) * (0.1 + 0.9*btof(l.latency == 0))
	if l.unit != headers.Tokens && l.unit != headers.InputTokens && l.unit != headers.OutputTokens {
		return 0
	}
	if l.unit == headers.Tokens && l.refill.fits == 0 && output > 0 && t.drop == input+output {
		// Only a count taken at completion can include the output to the token.
		l.chargedLate = true
		return 0
	}

	switch {
	case l.chargedLate && t.cost.Held == t.cost.Amount:
		l.bucket.Charge(now, input+output-t.cost.Amount)
		if !t.read {
			l.record(l.clock(now), input+output)
		}
	case t.cost.Held > 0:
		extra = output - t.cost.Held
	case !t.read && t.call > l.last.call && l.unit != headers.OutputTokens:
		extra = max(0, input-t.cost.Amount)
	}
	if extra = min(extra, l.size); extra != 0 { // the next reading shows any more
		l.bucket.Charge(now, extra)
		l.spent += extra
	}
	return extra
}

// spentBetween returns what stands charged after one call and up to another.
func (l *Limit) spentBetween(from, to Ticket) float64 {
	spent := to.spent - from.spent
	for _, r := range l.refunds {
		if from.call < r.call && r.call <= to.call {
			spent -= r.amount
		}
	}
	return spent
}

func (l *Limit) spentSince(t Ticket) float64 {
	return l.spentBetween(t, Ticket{call: l.calls, spent: l.spent})
}

func (l *Limit) end(t *Ticket) {
	l.hear(t)
	t.settled = true
	l.held, l.taken = max(0, l.held-t.cost.unseen()), max(0, l.taken-t.cost.Held+t.cost.unseen())
}

func (l *Limit) hear(t *Ticket) {
	if !t.read && !t.settled {
		l.unread--
	}
}

func (l *Limit) record(at, amount float64) {
	l.spent += amount
	l.window.history.add(at, amount, max(l.length, minute))
}

func (l *Limit) clock(now time.Time) float64 { return now.Sub(l.epoch).Seconds() }
