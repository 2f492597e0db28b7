package cost

import (
	"math"

	"github.com/pacer/pacer/bucket"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

const unitImages headers.Unit = "input-images"

// Rule is a way in which servers charge a call to a limit on tokens. Providers
// change theirs without notice, so it is read from what the headers show.
type Rule struct {
	Input  InputCharge  `json:"input,omitempty"`
	Output OutputCharge `json:"output,omitempty"`
}

// InputCharge is how a server counts a call's input. The values are stored.
type InputCharge uint8

// The ways of counting input.
const (
	WholeInput InputCharge = iota
	UncachedInput
	RoughInput // the server's own estimate, from the size of the text
)

// OutputCharge is how a server counts a call's output. The values are stored.
type OutputCharge uint8

// The ways of counting output.
const (
	RealOutput OutputCharge = iota // as generated, or at the end
	FreeOutput
	CapAdded    // max_tokens, on admission
	CapIfLarger // the larger of max_tokens and the input
)

// The rules that compete for each unit. Among equals the first wins.
var (
	inputRules = []Rule{{UncachedInput, FreeOutput}, {WholeInput, FreeOutput}}
	tokenRules = [...]Rule{
		{WholeInput, RealOutput}, {RoughInput, RealOutput}, {UncachedInput, RealOutput},
		{WholeInput, FreeOutput}, {RoughInput, FreeOutput}, {UncachedInput, FreeOutput},
		{WholeInput, CapAdded}, {RoughInput, CapAdded}, {RoughInput, CapIfLarger},
	}
)

func rulesFor(unit headers.Unit) []Rule {
	switch unit {
	case headers.InputTokens:
		return inputRules
	case headers.Tokens:
		return tokenRules[:]
	}
	return nil
}

// CountsInput reports whether a call's input draws on a limit of this unit.
func CountsInput(unit headers.Unit) bool {
	return unit == headers.InputTokens || unit == headers.Tokens
}

// Countable reports whether every call draws on a limit of this unit.
func Countable(unit headers.Unit) bool {
	return unit == headers.Requests || unit == headers.OutputTokens || CountsInput(unit)
}

// InputOf returns the input that the rule counts for a call that has ended.
func (r Rule) InputOf(used Tokens, u wire.Usage) float64 {
	if r.Input == UncachedInput && u.InputKnown {
		return u.Input - u.CacheRead
	}
	return max(used.Input, u.Input)
}

// Given returns the rule, corrected by what the server says that a call cost. That shows
// whether output counts, unless the server's own count of the input could hide it.
func (r Rule) Given(stated float64, u wire.Usage) Rule {
	const inputError = 0.3
	switch {
	case !u.InputKnown || !u.OutputKnown || u.Output/2 <= inputError*u.Input:
	case stated < u.Input-u.CacheRead+u.Output/2:
		r.Output = FreeOutput
	default:
		r.Output = RealOutput
	}
	return r
}

// Price sets what a load draws on a limit of the given unit.
func (m *Model) Price(c *bucket.Cost, unit headers.Unit, r Rule, of *Load) {
	const reservationError = 0.5 // its refund may be seen twice
	c.Amount, c.Held, c.Reserved, c.Error = 0, 0, false, 0
	switch unit {
	case headers.Requests:
		c.Amount = of.Calls
	case unitImages:
		c.Amount = of.images
	case headers.InputTokens, headers.Tokens:
		m.priceTokens(c, r, of)
	case headers.OutputTokens:
		if output := m.output(of); r.Output == CapAdded && of.MaxOutput >= output {
			c.Amount, c.Held, c.Reserved, c.Error = of.MaxOutput, of.MaxOutput, true, reservationError
		} else {
			c.Amount, c.Held, c.Error = output, output, m.answers.doubt()
		}
	}
}

func (m *Model) priceTokens(c *bucket.Cost, r Rule, l *Load) {
	const (
		leastError = 0.05
		// The server's own estimate is close to ours, whatever the real count.
		roughShare, mostRoughError = 1.0 / 3, 0.2
	)
	ratios := &m.whole
	if r.Input == UncachedInput {
		ratios = &m.uncached
	}
	c.Amount, c.Held, c.Error = l.Stated.Input, 0, leastError
	for kind, estimated := range l.input {
		if estimated > 0 {
			c.Amount, c.Error = c.Amount+ratios[kind].value()*estimated, max(c.Error, ratios[kind].doubt())
		}
	}
	if r.Input == RoughInput {
		c.Amount, c.Error = l.rough+l.Stated.Input, min(roughShare*c.Error, mostRoughError)
	}
	switch r.Output {
	case RealOutput:
		c.Held = m.output(l)
		input, output := c.Error*c.Amount, m.answers.doubt()*c.Held
		if c.Amount += c.Held; c.Amount > 0 {
			c.Error = math.Sqrt(input*input+output*output) / c.Amount
		}
	case CapAdded:
		c.Amount += l.MaxOutput + l.uncapped*m.impliedCap + l.Stated.Output
	case CapIfLarger:
		c.Amount = l.larger + max(l.Stated.Input, l.Stated.Output)
	}
}
