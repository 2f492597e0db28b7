package governor

import (
	"math"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/headers"
)

const unitImages headers.Unit = "input-images"

// rule is a way in which servers charge a call to a limit on tokens. Providers
// change theirs without notice, so it is read from what the headers show.
type rule struct {
	input  inputCharge
	output outputCharge
}

type inputCharge uint8

const (
	wholeInput inputCharge = iota
	uncachedInput
	roughInput // the server's own estimate, from the size of the text
)

type outputCharge uint8

const (
	realOutput outputCharge = iota // as generated, or at the end
	freeOutput
	capAdded    // max_tokens, on admission
	capIfLarger // the larger of max_tokens and the input
)

// The rules that compete for each unit. Among equals the first wins.
var (
	inputRules = []rule{{uncachedInput, freeOutput}, {wholeInput, freeOutput}}
	tokenRules = []rule{
		{wholeInput, realOutput}, {roughInput, realOutput}, {uncachedInput, realOutput},
		{wholeInput, freeOutput}, {roughInput, freeOutput}, {uncachedInput, freeOutput},
		{wholeInput, capAdded}, {roughInput, capAdded}, {roughInput, capIfLarger},
	}
)

func rulesFor(unit headers.Unit) []rule {
	switch unit {
	case headers.InputTokens:
		return inputRules
	case headers.Tokens:
		return tokenRules
	}
	return nil
}

func countsInput(unit headers.Unit) bool { return rulesFor(unit) != nil }

func countable(unit headers.Unit) bool {
	return unit == headers.Requests || unit == headers.OutputTokens || countsInput(unit)
}

// on returns what a load draws on a limit.
func (c *costs) on(l *reported, of *load) bucket.Cost {
	switch l.unit {
	case headers.Requests:
		return bucket.Cost{Amount: of.calls}
	case unitImages:
		return bucket.Cost{Amount: of.images}
	case headers.InputTokens, headers.Tokens:
		return c.by(l.rule, of)
	case headers.OutputTokens:
		output := c.output(of)
		if l.rule.output == capAdded && of.maxOutput >= output {
			return bucket.Cost{Amount: of.maxOutput, Held: of.maxOutput, Taken: true, Error: 0.5} // a refund may be seen twice
		}
		return bucket.Cost{Amount: output, Held: output, Error: c.answers.doubt()}
	}
	return bucket.Cost{} // nothing that we can count
}

func (c *costs) by(r rule, l *load) bucket.Cost {
	ratios := &c.whole
	if r.input == uncachedInput {
		ratios = &c.uncached
	}
	cost := bucket.Cost{Amount: scaled(ratios, l), Error: 0.05}
	for kind, estimated := range l.input {
		if estimated > 0 {
			cost.Error = max(cost.Error, ratios[kind].doubt())
		}
	}
	if r.input == roughInput {
		cost.Amount, cost.Error = l.rough+l.stated.input, min(cost.Error/3, 0.2)
	}
	switch r.output {
	case realOutput:
		cost.Held = c.output(l)
		input, output := cost.Error*cost.Amount, c.answers.doubt()*cost.Held
		if cost.Amount += cost.Held; cost.Amount > 0 {
			cost.Error = math.Sqrt(input*input+output*output) / cost.Amount
		}
	case capAdded:
		cost.Amount += l.maxOutput + l.uncapped*c.impliedCap + l.stated.output
	case capIfLarger:
		cost.Amount = l.larger + max(l.stated.input, l.stated.output)
	}
	return cost
}
