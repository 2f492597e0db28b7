package governor

import (
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

// A ceiling spreads its limit over slightly more than a minute. The difference
// pays for the credit that lets late timers catch up, and for network jitter, so
// that no 60 seconds hold more than the limit and one call.
const (
	ceilingPeriod = 60.3 // seconds
	ceilingCredit = 0.1  // seconds
)

// ceilingCatchUp is how many seconds a limit on tokens may save up while another
// declared limit holds calls back. Without that, small calls would wait for one limit
// and large calls for the other, and neither would be fully used.
const ceilingCatchUp = 10

// ceiling enforces one declared limit. A call passes when nothing is owed, and
// leaves its whole cost as debt.
type ceiling struct {
	name   string
	model  string
	unit   headers.Unit
	limit  float64
	bucket *bucket.Bucket
	credit float64    // the part of the bucket's level that may be spent; rest earns no more
	spent  lastMinute // so that credit never takes a minute past the limit

	// saved is what calls used less than they were charged. It offsets later
	// excess but admits nothing, since the limit holds by cost at admission.
	saved float64

	recent [12]float64 // use in each five seconds of the last minute
	slot   int64
}

func newCeilingGate(now time.Time, model string, limits Limits) *gate {
	var g gate
	add := func(name string, unit headers.Unit, limit int) {
		if limit > 0 {
			if model != "" {
				name = "model " + name
			}
			c := &ceiling{name: "declared " + name, model: model, unit: unit, limit: float64(limit)}
			c.credit = c.rate() * ceilingCredit
			size := c.rate() * ceilingCatchUp
			if unit == headers.Requests { // servers often count these by the second
				size = c.credit
			}
			c.bucket = bucket.New(now, size, c.rate())
			g.ceilings = append(g.ceilings, c)
		}
	}
	add("RPM", headers.Requests, limits.RPM)
	add("input TPM", headers.InputTokens, limits.InputTPM)
	add("output TPM", headers.OutputTokens, limits.OutputTPM)
	add("TPM", headers.Tokens, limits.TPM)
	if g.ceilings == nil {
		return nil
	}
	return &g
}

// all returns the gate's ceilings. A nil gate has none.
func (g *gate) all() []*ceiling {
	if g == nil {
		return nil
	}
	return g.ceilings
}

// chargeCeilings charges a call to all the declared limits that it meets.
func chargeCeilings(now time.Time, gates [2]*gate, expected tokens) {
	var shut float64 // seconds
	for _, g := range gates {
		for _, c := range g.all() {
			amount := expected.in(c.unit, 1)
			c.take(now, amount)
			*c.useAt(now) += amount
			shut = max(shut, c.bucket.Wait(now, 0).Seconds())
		}
	}
	if shut == 0 {
		return
	}
	for _, g := range gates {
		for _, c := range g.all() {
			c.credit = c.bucket.Level(now) + c.rate()*(shut+ceilingCredit)
		}
	}
}

func (c *ceiling) take(now time.Time, amount float64) {
	c.bucket.Charge(now, amount+max(0, c.bucket.Level(now)-c.credit))
	c.credit = max(c.credit-amount, c.rate()*ceilingCredit)
	c.spent.add(now, amount)
}

// in returns what the given calls and tokens amount to in a unit.
func (t tokens) in(unit headers.Unit, calls float64) float64 {
	switch unit {
	case headers.Requests:
		return calls
	case headers.InputTokens:
		return t.input
	case headers.OutputTokens:
		return t.output
	}
	return t.input + t.output
}

func (c *ceiling) rate() float64 { return c.limit / ceilingPeriod }

// soonest returns the wait of a call that has the given amount ahead of it.
func (c *ceiling) soonest(now time.Time, ahead float64) time.Duration {
	if ahead == 0 {
		return max(c.bucket.Wait(now, 0), c.spent.fallsTo(now, c.limit))
	}
	return time.Duration(min((ahead-min(c.bucket.Level(now), c.credit))/c.rate(), bucket.Forever.Seconds()) * float64(time.Second))
}

// settle takes in what a call really used, and returns the debt that this adds.
func (c *ceiling) settle(now time.Time, expected, used tokens) (debt float64) {
	// One false usage figure must not shut the gate for days.
	excess := min(used.in(c.unit, 1)-expected.in(c.unit, 1), 10*c.limit)
	*c.useAt(now) += excess
	debt = max(0, excess-c.saved)
	c.saved = min(max(0, c.saved-excess), c.limit)
	c.take(now, debt)
	return debt
}

func (c *ceiling) useAt(now time.Time) *float64 {
	slots := int64(len(c.recent))
	slot := now.Unix() / (60 / slots)
	for next := max(c.slot+1, slot-slots+1); next <= slot; next++ {
		c.recent[next%slots] = 0
	}
	c.slot = slot
	return &c.recent[slot%slots]
}

// level returns the limit less what the last minute used.
func (c *ceiling) level(now time.Time) float64 {
	c.useAt(now)
	level := c.limit
	for _, used := range c.recent {
		level -= used
	}
	return min(level, c.limit)
}
