package cost

import (
	"math"
	"slices"
	"time"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

// FirstRule picks a rule for a limit on input from its first reading, which came with
// call. If the limit was full before, its deficit is the charge of that call, or of
// all that were sent up to it. One reading cannot show that output is free, so it
// starts from the costlier guess. Later calls, which are in all, may have overtaken it.
func (m *Model) FirstRule(r *headers.Limit, call, sent, all *Load, reservesOutput bool) Rule {
	const (
		clearDeficit = 4    // times the rounding
		leastCap     = 2000 // tokens that a server would reserve
		lowEstimate  = 1.3  // times our estimate, input alone may explain a deficit
		overhead     = 20   // tokens that a server may add to any call
		muchCloser   = 0.6  // of the best miss so far
		leastGain    = 0.02 // of the deficit
	)
	switch {
	case r.Unit == headers.InputTokens:
		return inputRules[0]
	case r.Unit != headers.Tokens || r.Cost.Known:
		return Rule{}
	}
	best, deficit := tokenRules[0], r.Limit.Value-r.Remaining.Value
	if reservesOutput {
		best.Output = CapAdded
	}
	if !r.Limit.Known || !r.Remaining.Known || deficit <= clearDeficit*r.Rounding {
		return best
	}
	if extra := deficit - call.Input(); call.uncapped > 0 && extra > leastCap && deficit > lowEstimate*all.Input() {
		// A server that reserves output for a call with no cap takes a power of two.
		if implied := math.Exp2(math.Round(math.Log2(extra))); math.Abs(extra-implied) < overhead+call.Input()/4 {
			m.impliedCap = implied
		}
	}
	least := deficit/4 + overhead/2
	for _, candidate := range tokenRules {
		for _, l := range []*Load{call, sent} {
			var c bucket.Cost
			m.priceTokens(&c, candidate, l)
			if miss := math.Abs(c.Amount - c.Held - deficit); miss < muchCloser*least-leastGain*deficit {
				best, least = candidate, miss
			}
		}
	}
	return best
}

// Trial compares the rules with what the server counts from one reading to the next.
// The zero Trial is ready for use.
type Trial struct {
	since   time.Time
	sent    Load // the scope's running total then
	counted float64
	latest  float64 // the newest call that has been read, by its number

	// Fading sums. Output is counted here when its call ends, but by the server
	// perhaps earlier, so errors of opposite sign are allowed to cancel in part.
	bias, scatter    [len(tokenRules)]float64
	total, generated float64

	// A fading mean of the logarithm of each miss. Others on the key spoil only some
	// readings, so this tells a rule that is exact from one that covers for them.
	usual [len(tokenRules)]float64

	output outputWatch
}

// Count is what a server counted up to one call, since the reading before.
type Count struct {
	Unit   headers.Unit
	Amount headers.Optional[float64]
	SentAt time.Time
	Sent   *Load // the scope's running total, that call included

	Remaining, Size, Rate float64 // at most, by the reading; of the limit; a second
	IsBucket              bool
	Reserves              bool // the provider is known to charge max_tokens
}

const (
	shortestSpan = 500 * time.Millisecond // over less, reordering hides the difference
	sumsKept     = 0.93                   // from one span to the next
	usualSpans   = 25.0
	leastMiss    = 0.005 // as a share; smaller ones are as good as none
	outputCancel = 0.8   // share of the output that may be counted in another span

	// A rule takes over if its usual miss is smaller by the factor e^clearlyCloser, and
	// under closeEnough. Or if its score is under muchBetter of the present one's, and
	// under goodFit of all that was counted, unless the present one is within noticeable.
	clearlyCloser = 0.25
	closeEnough   = 0.3
	muchBetter    = 0.5
	goodFit       = 0.12
	noticeable    = 0.015
	// A rule that charges the cap is dropped at this score, or it would cover for others.
	poorFit = 0.4
)

// Judge takes in a count. It returns the rule to charge by, and whether evidence has
// just decided on it.
func (t *Trial) Judge(m *Model, present Rule, c Count) (_ Rule, decided bool) {
	if c.Sent.Calls <= t.latest {
		return present, false
	}
	if c.IsBucket && c.Unit == headers.Tokens && present.Output == RealOutput && t.output.isFree(m, present, &c) {
		*t = Trial{latest: c.Sent.Calls, since: c.SentAt, sent: *c.Sent, output: outputWatch{seen: true}}
		return Rule{present.Input, FreeOutput}, true
	}
	t.latest, t.counted = c.Sent.Calls, t.counted+c.Amount.Value
	if c.Amount.Known && c.SentAt.Sub(t.since) < shortestSpan {
		return present, false
	}
	between, counted := *c.Sent, t.counted
	between.Add(&t.sent, -1)
	t.since, t.sent, t.counted = c.SentAt, *c.Sent, 0
	rules := rulesFor(c.Unit)
	now := slices.Index(rules, present)
	if !c.Amount.Known || now < 0 {
		return present, false
	}

	scores := t.score(m, rules, &between, counted, c.IsBucket)
	best, closest := lowest(scores[:len(rules)]), lowest(t.usual[:len(rules)])
	if c.IsBucket && present.Output == RealOutput && !t.HadOutput() {
		best, closest = withOutput(rules, best), withOutput(rules, closest)
	}
	closer := func(a, b int, by float64) bool {
		return t.usual[a] < min(t.usual[b]-by, math.Log(closeEnough)) && rules[a].Output < CapAdded
	}
	// Other users of the key make every rule fit badly; then none is better.
	switch least, score := scores[best], scores[now]; {
	case closer(closest, now, clearlyCloser):
		return rules[closest], true
	case closer(now, best, clearlyCloser/2) && rules[best].Output < CapAdded:
	case least < muchBetter*score && least < goodFit*t.total && score > noticeable*t.total:
		return rules[best], true
	case present.Output >= CapAdded && score > poorFit*t.total && m.impliedCap == 0 && !c.Reserves:
		return rules[0], false
	}
	return present, false
}

// HadOutput reports whether recent counts have had output to include, or to leave out.
func (t *Trial) HadOutput() bool { return t.generated >= noticeable*t.total }

func (t *Trial) score(m *Model, rules []Rule, between *Load, counted float64, isBucket bool) (scores [len(tokenRules)]float64) {
	t.total, t.generated = t.total*sumsKept+counted, t.generated*sumsKept+between.Generated
	for i, r := range rules {
		var c bucket.Cost
		m.priceTokens(&c, r, between)
		miss := c.Amount - counted
		if r.Output == RealOutput && isBucket {
			miss += between.Generated - c.Held
		}
		t.bias[i], t.scatter[i] = t.bias[i]*sumsKept+miss, t.scatter[i]*sumsKept+math.Abs(miss)
		t.usual[i] += (math.Log(math.Abs(miss)/max(counted, 1)+leastMiss) - t.usual[i]) / usualSpans
		if scores[i] = math.Abs(t.bias[i]) + t.scatter[i]; r.Output == RealOutput {
			scores[i] -= outputCancel * min(t.scatter[i], t.generated)
		}
	}
	return scores
}

func lowest(scores []float64) int { return slices.Index(scores, slices.Min(scores)) }

// withOutput returns the i-th rule, or its like that charges output if that one does not.
func withOutput(rules []Rule, i int) int {
	if rules[i].Output == FreeOutput {
		return slices.Index(rules, Rule{rules[i].Input, RealOutput})
	}
	return i
}
