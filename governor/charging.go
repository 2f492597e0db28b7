package governor

import (
	"math"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

const unitImages headers.Unit = "input-images"

// rule is a way in which servers charge a call to a limit on tokens. Providers
// change theirs without notice, so it is read from what the headers show.
type rule int

const (
	byInput rule = iota
	byUncachedInput
	byInputAndOutput
	byInputAndCap
	byRough
	byRoughAndCap
	byLargerOfRoughAndCap
	ruleCount
)

// on returns what a load draws on a limit.
func (c *costs) on(l *reported, of *load) bucket.Cost {
	switch l.unit {
	case headers.Requests:
		return bucket.Cost{Amount: of.calls}
	case unitImages:
		return bucket.Cost{Amount: of.images}
	case headers.OutputTokens:
		output := c.output(of)
		return bucket.Cost{Amount: output, Held: output, Error: c.answers.doubt()}
	case headers.InputTokens, headers.Tokens:
		return c.by(l.rule, of)
	}
	return bucket.Cost{} // nothing that we can count
}

func (c *costs) by(r rule, l *load) bucket.Cost {
	ratios := &c.whole
	if r == byUncachedInput {
		ratios = &c.uncached
	}
	cost := bucket.Cost{Amount: scaled(ratios, l), Error: 0.05}
	for kind, estimated := range l.input {
		if estimated > 0 {
			cost.Error = max(cost.Error, ratios[kind].doubt())
		}
	}
	if r >= byRough {
		cost.Amount = l.rough + l.stated.input
	}
	switch r {
	case byInputAndOutput:
		cost.Held = c.output(l)
		cost.Amount += cost.Held
	case byInputAndCap, byRoughAndCap:
		cost.Amount += l.maxOutput + l.uncapped*c.impliedCap + l.stated.output
	case byLargerOfRoughAndCap:
		cost.Amount = l.larger + max(l.stated.input, l.stated.output)
	}
	return cost
}

// rulesFor returns how many of the rules, counting from the first, can apply.
func rulesFor(unit headers.Unit) rule {
	switch unit {
	case headers.InputTokens:
		return byUncachedInput + 1
	case headers.Tokens:
		return ruleCount
	}
	return 0
}

// firstRule picks a rule from a limit's first reading. If the limit was full
// before, its deficit is the charge of this call, or of all calls so far.
func (s *scope) firstRule(c *call, r headers.Limit) rule {
	best := byInputAndOutput
	switch {
	case r.Cost.Known:
		return best
	case r.Unit != headers.Tokens:
		return byUncachedInput
	case s.profile.ReservesOutput:
		best = byInputAndCap
	}
	deficit := r.Limit.Value - r.Remaining.Value
	if !r.Limit.Known || deficit <= 4*r.Rounding {
		return best
	}
	if extra := deficit - c.load.roughInput(); c.load.uncapped > 0 && extra > 2000 {
		// A server that reserves output for a call with no cap takes a power of two.
		if implied := math.Exp2(math.Round(math.Log2(extra))); math.Abs(extra-implied) < 20+c.load.roughInput()/4 {
			s.costs.impliedCap = implied
		}
	}
	least := deficit/4 + 10
	for candidate := range ruleCount {
		for _, l := range []*load{&c.load, &c.sentBefore} {
			if miss := math.Abs(s.costs.by(candidate, l).Amount - deficit); miss < 0.6*least {
				best, least = candidate, miss+deficit/50
			}
		}
	}
	return best
}

// ruleTrial compares the rules with what the server counts from one reading to
// the next.
type ruleTrial struct {
	since   time.Time
	sent    load // the scope's running total then
	counted float64

	errors [ruleCount]float64 // fading sums
	total  float64
}

// retryRules takes in what the server counted up to c since the reading before,
// if known, and moves to a rule that fits much better.
func (s *scope) retryRules(l *reported, c *call, counted float64, known bool) {
	const shortest = 500 * time.Millisecond // over less, reordering hides the difference
	t := &l.trial
	if t.counted += counted; known && c.sentAt.Sub(t.since) < shortest {
		return
	}
	between := c.sentBefore
	between.add(&t.sent, -1)
	counted = t.counted
	t.since, t.sent, t.counted = c.sentAt, c.sentBefore, 0
	if !known {
		return
	}

	best := l.rule
	t.total = t.total*0.8 + counted
	for r := range rulesFor(l.unit) {
		t.errors[r] = t.errors[r]*0.8 + math.Abs(s.costs.by(r, &between).Amount-counted)
	}
	for r := range rulesFor(l.unit) {
		if t.errors[r] < t.errors[best] {
			best = r
		}
	}
	// Other users of the key make every rule fit badly; then none is better.
	if t.errors[best] < 0.5*t.errors[l.rule] && t.errors[best] < 0.25*t.total && t.errors[l.rule] > 0.05*t.total {
		l.rule = best
		l.model.Recost()
	}
}
