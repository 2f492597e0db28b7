package governor

import (
	"crypto/sha256"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/store"
	"github.com/pacer/pacer/headers"
)

const (
	// maxBookings is how many calls of a scope may be at the Store at once while it
	// has room. Otherwise it is one, so that processes take turns.
	maxBookings = 32

	// sharedMargin is the share of a minute's refill kept in a shared bucket. It is
	// wider than a lone process needs, since corrections take longer to arrive.
	sharedMargin = 0.1
)

// sharedScope is what a scope has to tell the Store, and what it last heard.
type sharedScope struct {
	account, scope string

	booking   int // calls at the Store, or waiting for their booked turn
	contended bool

	pause       time.Duration
	unexplained bool
	debts       map[*ceiling]float64

	heard       bool
	refusals    int
	processes   int
	processesAt time.Time
}

// sharedNews is what one reported limit has to tell the Store.
type sharedNews struct {
	extra     float64
	seen      store.Prediction
	remaining float64
}

func newSharedScope(key Scope) *sharedScope {
	return &sharedScope{
		account: digest(key.Host, key.Account), scope: digest(key.Model, key.Endpoint),
		contended: true, debts: make(map[*ceiling]float64), processes: 1,
	}
}

// digest keeps names out of the Store.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

func (sh *sharedScope) mayBook() bool {
	return sh.booking == 0 || !sh.contended && sh.booking < maxBookings
}

func (sh *sharedScope) refused(pause time.Duration, unexplained bool) {
	sh.pause, sh.unexplained = max(sh.pause, pause), sh.unexplained || unexplained
}

func (sh *sharedScope) urgent() bool { return sh.pause > 0 || sh.unexplained }

func (sh *sharedScope) owe(c *ceiling, debt float64) { sh.debts[c] += debt }

// lapse gives back a turn that c could not use.
func (sh *sharedScope) lapse(s *scope, c *call) {
	if c.grant == nil {
		return
	}
	for l := range c.grant.predictions {
		if l.model.Kind() == bucket.Continuous {
			l.news.extra -= s.costs.on(l, &c.load).Amount
		}
	}
	c.grant = nil
}

func (n *sharedNews) observed(grant *heldGrant, l *reported, reading headers.Limit) {
	if grant == nil || l.model.Kind() != bucket.Continuous || l.model.StampedLate() {
		return
	}
	if p := grant.predictions[l]; p.Serial > n.seen.Serial {
		n.seen, n.remaining = p, reading.Remaining.Value-reading.Rounding
	}
}

// bookingLocked hands over the scope's news, and asks for c's turn if c is given.
// The reported limits come first, in order.
func (s *scope) bookingLocked(now time.Time, c *call) store.Booking {
	sh := s.shared
	b := store.Booking{Account: sh.account, Scope: sh.scope, Call: c != nil, Cold: !s.start.over, Pause: sh.pause, Refused: sh.unexplained}
	sh.pause, sh.unexplained = 0, false
	if c == nil {
		c = &call{}
	}
	for _, l := range s.limits {
		b.Buckets = append(b.Buckets, s.sharedBucket(now, l, &c.load))
		l.news = sharedNews{}
		l.model.Share(true)
	}

	expected := s.costs.expect(&c.load)
	b.Costs = make(map[string]float64, 4)
	for _, unit := range []headers.Unit{headers.Requests, headers.InputTokens, headers.OutputTokens, headers.Tokens} {
		b.Costs[string(unit)] = expected.in(unit, 1)
	}
	for _, gate := range c.gates {
		for _, ceiling := range gate.all() {
			b.Buckets = append(b.Buckets, store.Bucket{
				Name: digest(ceiling.name, ceiling.model), Unit: string(ceiling.unit), Paced: true, AccountWide: true,
				Size: ceiling.rate() * ceilingCredit, Rate: ceiling.rate(),
				Cost: expected.in(ceiling.unit, 1), Extra: sh.debts[ceiling],
			})
			delete(sh.debts, ceiling)
		}
	}
	return b
}

func (s *scope) sharedBucket(now time.Time, l *reported, of *load) store.Bucket {
	size, _ := l.model.Size()
	rate := size / l.model.Window().Seconds()
	cost := s.costs.on(l, of)
	reserve := s.g.cfg.Reserve
	b := store.Bucket{Name: digest(l.name), Unit: string(l.unit), Cost: cost.Amount, Extra: l.news.extra}
	if l.model.Kind() != bucket.Continuous {
		// An even pace is within every kind of window, whatever its phase.
		b.Rate = rate * (1 - reserve) * 60 / ceilingPeriod
		b.Size, b.Paced = b.Rate*ceilingCredit, true
		return b
	}
	b.Size, b.Rate, b.Level = size, rate, l.model.Level(now)
	b.Floor = reserve*size + sharedMargin*min(size, 60*rate) + cost.Amount*cost.Error
	b.Seen, b.Remaining = l.news.seen, l.news.remaining
	return b
}

// hearLocked takes in what the Store answered to b.
func (s *scope) hearLocked(now time.Time, b store.Booking, grant store.Grant) {
	sh := s.shared
	// A Store that has just restarted has not met the whole fleet yet.
	if grant.Processes >= sh.processes || now.Sub(sh.processesAt) > store.Presence {
		sh.processes, sh.processesAt = max(grant.Processes, 1), now
	}
	if sh.heard && grant.Refusals > sh.refusals && !b.Refused {
		s.hidden.Overheard(now, s.flight.len)
	}
	sh.heard, sh.refusals = true, grant.Refusals
	s.pauseLocked(now, min(grant.Pause, longestPause), false)
}

// ownShare returns the booking for a store that holds only this process's share.
func (sh *sharedScope) ownShare(b store.Booking) store.Booking {
	b.Cold, b.Pause = false, 0
	for i := range b.Buckets {
		own := &b.Buckets[i]
		own.Rate /= float64(sh.processes)
		// Each process starts at a random point of its turn, or all would send at once.
		own.Level = -rand.Float64() * own.Cost
		own.Size, own.Floor, own.Paced, own.Seen = own.Rate*ceilingCredit, 0, true, store.Prediction{}
	}
	return b
}
