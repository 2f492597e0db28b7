package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
)

// ledger is a shared bucket. Turns are charged at their own instants, so its
// clock may be ahead of the present.
type ledger struct {
	tokens      *bucket.Bucket
	size, rate  float64
	bookedUntil time.Time

	// For cold calls: what recent ones left untouched, and paid besides their input.
	floor, usual, perInput float64

	serial, seen float64 // of the last call, and of the last whose header was applied
	corrected    float64
}

// charge is what one call asks of a ledger.
type charge struct {
	*ledger
	need, cost float64
}

// charges updates the ledgers that b names, and returns them with what its call
// asks of the scope and of the account.
func charges(now time.Time, b Booking, account, scope *space) (named []*ledger, own, wide []charge) {
	for _, given := range b.Buckets {
		home, list := scope, &own
		if given.AccountWide {
			home, list = account, &wide
		}
		l := home.update(now, given)
		l.noteCost(given, b.Input)
		named = append(named, l)
		if given.Cost > 0 {
			*list = append(*list, charge{l, given.Need, given.Cost})
		}
	}
	if b.Ask == AccountTurn {
		return named, nil, wide
	}
	if paced := scope.paced(now); paced != nil {
		own = append(own, charge{paced, 0, 1})
	}
	return named, own, wide
}

// coldCharges returns what a cold call asks of the ledgers that it does not name,
// and the same as prices.
func (s *space) coldCharges(input float64, named []*ledger) (charges []charge, prices map[string]float64) {
	prices = make(map[string]float64)
	for name, l := range s.ledgers {
		if cost := l.usual + l.perInput*input; cost > 0 && !slices.Contains(named, l) {
			charges, prices[name] = append(charges, charge{l, l.floor + cost, cost}), cost
		}
	}
	return charges, prices
}

const paceLedger = "pace"

// paced returns the ledger of the scope's Pace, at the rate of its last turn, or nil.
func (s *space) paced(now time.Time) *ledger {
	at := now
	if l := s.ledgers[paceLedger]; l != nil {
		at = later(now, l.bookedUntil)
	}
	rate := s.pace.At(at.Sub(s.pacedAt))
	if rate == 0 {
		return nil
	}
	return s.update(now, Bucket{Name: paceLedger, Size: rate / 10, Rate: rate})
}

func (s *space) update(now time.Time, b Bucket) *ledger {
	l := s.ledgers[b.Name]
	if l == nil {
		serial := float64(now.UnixMicro())
		l = &ledger{tokens: bucket.New(now, b.Size, b.Rate), serial: serial, seen: serial}
		l.tokens.Charge(now, b.Size-b.Level)
		s.ledgers[b.Name] = l
	}
	if !b.AtLeast || b.Rate > l.rate {
		if b.Size == l.size {
			b.Rate = max(b.Rate, l.rate/2) // one process that misjudges the window must not stall all
		}
		l.size, l.rate = b.Size, b.Rate
		l.tokens.Resize(now, b.Size, b.Rate)
	}
	l.correct(now, -b.Extra)

	var miss float64
	if b.Seen.Serial > l.seen && b.Seen.Serial <= l.serial {
		miss = b.Remaining - b.Seen.Level - (l.corrected - b.Seen.Corrected)
		believed := min(1, (b.Seen.Serial-l.seen)/float64(Belief.Microseconds()))
		miss = min(miss, miss*believed)
		l.seen = b.Seen.Serial
	} else if b.Lower {
		ahead := max(0, l.bookedUntil.Sub(now)).Seconds()
		miss = min(0, b.Level+l.rate*ahead-l.tokens.Level(now))
	}
	l.correct(now, miss)
	return l
}

func (l *ledger) noteCost(b Bucket, input float64) {
	if b.Cost <= 0 {
		return
	}
	besides := max(0, b.Cost-b.PerInput*input)
	l.usual = cmp.Or(l.usual, besides)
	l.floor, l.usual, l.perInput = b.Need-b.Cost, l.usual+(besides-l.usual)/8, b.PerInput
}

func (l *ledger) correct(now time.Time, amount float64) {
	l.corrected += min(amount, l.size-l.tokens.Level(now))
	l.tokens.Charge(now, -amount)
}

// book charges the ledgers at the first instant at which all have room.
func book(now time.Time, patience time.Duration, own, wide []charge) (Outcome, time.Duration) {
	outcome, all := Booked, slices.Concat(own, wide)
	wait := roomIn(now, all)
	if patience > 0 && wait > patience {
		return TooLate, wait
	}
	ownWait := roomIn(now, own)
	if slices.ContainsFunc(wide, func(c charge) bool { return c.roomIn(now) < ownWait }) {
		outcome, all, wait = BookedInScope, own, ownWait
	}
	for _, c := range all {
		c.bookedUntil = now.Add(wait)
		c.tokens.Charge(c.bookedUntil, c.cost)
		c.serial = max(c.serial+1, float64(c.bookedUntil.UnixMicro()))
	}
	return outcome, wait
}

func roomIn(now time.Time, charges []charge) (wait time.Duration) {
	for _, c := range charges {
		wait = max(wait, c.roomIn(now))
	}
	return wait
}

func (c charge) roomIn(now time.Time) time.Duration {
	ahead, wait := max(0, c.bookedUntil.Sub(now)), c.tokens.Wait(now, min(c.need, c.size))
	if c.need > 0 && ahead > time.Second {
		// Behind a queue, refunds allow twice the rate and no burst: by then the
		// server's bucket may have overflowed with them.
		wait = max(wait, time.Duration(min(c.cost, c.size)/c.rate/2*float64(time.Second)))
	}
	return min(ahead+wait, bucket.Forever)
}
