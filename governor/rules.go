package governor

import (
	"math"
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

// This file finds out by which rule the server charges a limit.

// firstRule picks a rule from a limit's first reading. If the limit was full
// before, its deficit is the charge of this call, or of all calls so far.
//
// One reading cannot show that output is free, nor that an output limit reserves
// nothing, so both start from the costlier guess.
func (s *scope) firstRule(c *call, r headers.Limit) rule {
	deficit := r.Limit.Value - r.Remaining.Value
	// In a Store the guess would set the price for every process that is yet to start.
	mayGuess := s.shared == nil || s.shared.alone && deficit > c.load.maxOutput/2
	switch {
	case r.Unit == headers.OutputTokens && c.load.maxOutput < r.Limit.Value/3 && mayGuess:
		return rule{output: capAdded}
	case r.Unit == headers.InputTokens:
		return inputRules[0]
	case r.Unit != headers.Tokens || r.Cost.Known:
		return rule{}
	}
	best := tokenRules[0]
	if s.profile.ReservesOutput {
		best.output = capAdded
	}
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
	for _, candidate := range tokenRules {
		for _, l := range []*load{&c.load, &c.sentBefore} {
			cost := s.costs.by(candidate, l)
			if miss := math.Abs(cost.Amount - cost.Held - deficit); miss < 0.6*least-deficit/50 {
				best, least = candidate, miss
			}
		}
	}
	return best
}

// ruleUnderWindow drops the guess that output counts. Under a window a guess that
// is too high loses quota every time, and windows are mostly charged on admission.
func (l *reported) ruleUnderWindow() {
	if l.unit == headers.Tokens && l.rule.output == realOutput && !l.trial.decided &&
		l.model.Kind() != bucket.Continuous && !l.model.ChargedLate() {
		l.rule.output = freeOutput
	}
}

// ruleTrial compares the rules with what the server counts from one reading to
// the next.
type ruleTrial struct {
	since   time.Time
	sent    load // the scope's running total then
	counted float64
	latest  float64 // the newest call that has been read, by its number
	decided bool    // the rule rests on evidence

	// Fading sums. Output is counted here when its call ends, but by the server
	// perhaps earlier, so errors of opposite sign are allowed to cancel in part.
	bias, scatter    [9]float64
	total, generated float64

	// A fading mean of the logarithm of each miss. Others on the key spoil only some
	// readings, so this tells a rule that is exact from one that covers for them.
	usual [9]float64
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

	const keep = 0.93
	t.total, t.generated = t.total*keep+counted, t.generated*keep+between.generated
	rules := rulesFor(l.unit)
	var scores [len(t.bias)]float64
	for i, r := range rules {
		cost := s.costs.by(r, &between)
		miss := cost.Amount - counted
		if r.output == realOutput && l.model.Kind() == bucket.Continuous {
			miss += between.generated - cost.Held
		}
		t.bias[i], t.scatter[i] = t.bias[i]*keep+miss, t.scatter[i]*keep+math.Abs(miss)
		t.usual[i] += (math.Log(math.Abs(miss)/max(counted, 1)+0.005) - t.usual[i]) / 25
		scores[i] = math.Abs(t.bias[i]) + t.scatter[i]
		if r.output == realOutput {
			scores[i] -= min(t.scatter[i], t.generated) * 0.8
		}
	}

	present, best, closest := slices.Index(rules, l.rule), lowest(scores[:len(rules)]), lowest(t.usual[:len(rules)])
	closer := func(a, b int, by float64) bool {
		return t.usual[a] < min(t.usual[b]-by, math.Log(0.3)) && rules[a].output < capAdded
	}
	// Other users of the key make every rule fit badly; then none is better.
	switch least, score := scores[best], scores[present]; {
	case closer(closest, present, 0.25):
		l.adopt(rules[closest])
	case closer(present, best, 0.125) && rules[best].output < capAdded:
	case least < 0.5*score && least < 0.12*t.total && score > 0.015*t.total:
		l.adopt(rules[best])
	case l.rule.output >= capAdded && score > 0.4*t.total && s.costs.impliedCap == 0 && !s.profile.ReservesOutput:
		l.rule = tokenRules[0] // or we would take their spending for our own
	}
}

func (l *reported) adopt(r rule) {
	l.rule, l.trial.decided = r, true
	l.model.Recost()
}

func lowest(scores []float64) int { return slices.Index(scores, slices.Min(scores)) }
