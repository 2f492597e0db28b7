package bucket

import (
	"slices"
	"time"

	"github.com/pacer/pacer/headers"
)

// Cost is what one call draws on a limit.
type Cost struct {
	Amount float64
	Held   float64 // the part of Amount that is a guess at output, to be settled
	Taken  bool    // the server takes Held on admission too, and refunds the unused part
	Error  float64 // by what share of itself an estimate like this may be low
}

// Ticket ties a call's response to the state in which it was sent.
type Ticket struct {
	point
	cost          Cost
	drop          float64 // by how much its reading was below the one that arrived before
	read, settled bool
}

// point is our side of the books at one instant.
type point struct {
	at       float64
	call     uint64  // the latest by then
	spent    float64 // running total of charges and settlements
	logged   float64 // of charges alone
	heldEver float64 // of holds
	held     float64 // for calls in flight, which the server may not have counted yet
	taken    float64 // the same, but reserved by the server
	filling  float64 // seconds for which the bucket has been refilling
	unread   int     // other calls of which nothing had been heard
}

// account is what we have sent. Its point is the present, but for at, logged and
// filling, which others keep.
type account struct {
	point
	generatedPeak float64  // fading
	refunds       []refund // of calls after the last reading
	typical       float64  // recent mean charge
	latency       float64  // recent mean seconds from charge to settlement
	holding       int      // calls in flight
	sentSum       float64  // of their sending times
	ended         int
	sentAt        float64 // of the latest call
}

type refund struct {
	call   uint64
	amount float64
}

// maxRefunds bounds the refunds on record. One that drops off counts as spent
// until the next reading.
const maxRefunds = 64

// Charge records a call that is being sent.
func (l *Limit) Charge(now time.Time, c Cost) Ticket {
	a, at := &l.account, l.clock(now)
	l.bucket.Charge(now, c.Amount)
	if l.chargedLate {
		c.Held = c.Amount
	} else {
		l.record(at, c.Amount)
	}
	if c.Taken {
		a.taken += c.Held
	} else {
		a.held, a.heldEver = a.held+c.Held, a.heldEver+c.Held
	}
	a.holding++
	a.sentSum += at
	a.call, a.sentAt = a.call+1, at
	a.typical += (c.Amount - a.typical) / float64(min(a.call, 32))
	l.crowd.owed += c.Amount
	t := Ticket{point: l.present(at), cost: c}
	a.unread++
	return t
}

// Refund gives back the charge of a call that the server did not take.
func (l *Limit) Refund(now time.Time, t *Ticket) {
	if t.settled {
		return
	}
	a := &l.account
	a.end(t)
	l.bucket.Charge(now, -t.cost.Amount)
	if !l.chargedLate {
		l.window.refused.add(t.at, t.cost.Amount, max(l.length, minute))
	}
	// Tickets hold the running total, so the charge stays in it and is noted apart.
	if t.call > l.last.call {
		a.refunds = append(a.refunds[max(0, len(a.refunds)-maxRefunds):], refund{t.call, t.cost.Amount})
	}
}

// Settle ends a call that used the given input and output, and returns what that
// adds to its charge. The held part gives way to the real output. The rest stands
// once a reading has shown what the server counted, since servers often count by
// an estimate of their own.
func (l *Limit) Settle(now time.Time, t *Ticket, input, output float64) (extra float64) {
	if t.settled {
		return 0
	}
	a := &l.account
	a.end(t)
	if l.unit != headers.Tokens && l.unit != headers.InputTokens && l.unit != headers.OutputTokens {
		return 0
	}
	at := l.clock(now)
	a.ended++
	a.latency += (at - t.at - a.latency) / float64(min(a.ended, 16))

	switch {
	case l.chargedLate && t.cost.Held == t.cost.Amount:
		l.bucket.Charge(now, input+output-t.cost.Amount)
		if !t.read {
			l.record(at, input+output)
		}
	case l.unit == headers.Tokens && l.refill.fits == 0 && l.stamps.showOutput(t.drop, input, output):
		l.chargedLate = true
	case t.cost.Held > 0:
		extra = output - t.cost.Held
		if t.call <= l.last.call && !t.cost.Taken {
			l.bucket.Charge(now, t.cost.Held) // a reading has since taken the hold out of the level
		}
	case !t.read && t.call > l.last.call && l.unit != headers.OutputTokens:
		extra = max(0, input-t.cost.Amount)
	}
	if extra = min(extra, l.size); extra != 0 { // the next reading shows any more
		l.bucket.Charge(now, extra)
		a.spent += extra
		l.crowd.owed += extra
	}
	return extra
}

// present returns the books as they stand. The bucket must be up to date.
func (l *Limit) present(at float64) point {
	p := l.account.point
	p.at, p.logged, p.filling = at, l.window.history.total, l.bucket.filling
	return p
}

func (l *Limit) record(at, amount float64) {
	l.account.spent += amount
	l.window.history.add(at, amount, max(l.length, minute))
}

// spentBetween returns what stands charged after one point and up to another.
func (a *account) spentBetween(from, to *point) float64 {
	spent := to.spent - from.spent
	for _, r := range a.refunds {
		if from.call < r.call && r.call <= to.call {
			spent -= r.amount
		}
	}
	return spent
}

func (a *account) spentSince(p *point) float64 { return a.spentBetween(p, &a.point) }

// endedSince returns how much of what was held at p is for calls that have ended.
func (a *account) endedSince(p *point) float64 {
	return clamp(p.held+a.heldEver-p.heldEver-a.held, 0, p.held)
}

func (a *account) dropRefundsUpTo(call uint64) {
	a.refunds = slices.DeleteFunc(a.refunds, func(r refund) bool { return r.call <= call })
}

func (a *account) hear(t *Ticket) {
	if !t.read && !t.settled {
		a.unread--
	}
}

func (a *account) end(t *Ticket) {
	a.hear(t)
	t.settled = true
	a.holding--
	a.sentSum -= t.at
	if t.cost.Taken {
		a.taken = max(0, a.taken-t.cost.Held)
	} else {
		a.held = max(0, a.held-t.cost.Held)
	}
}
