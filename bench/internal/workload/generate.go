package workload

import (
	"math"
	"math/rand/v2"
	"time"
)

// A distribution is a list of quantiles, each a probability and a value.
type distribution [][2]float64

// A shape is the rounded statistics of a public trace.
type shape struct {
	name               string
	input, output, gap distribution // tokens, tokens and seconds
	cached             distribution // share of the input
}

// The first two follow Azure's LLM inference traces (Patel et al., ISCA 2024), and
// the third Mooncake's conversation trace (Qin et al., FAST 2025).
var shapes = []shape{
	{
		name:   "conv",
		input:  distribution{{0, 5}, {.05, 180}, {.25, 400}, {.5, 1000}, {.75, 1200}, {.85, 1600}, {.95, 4100}, {.998, 4200}, {1, 14_000}},
		output: distribution{{0, 7}, {.05, 40}, {.25, 85}, {.5, 130}, {.65, 220}, {.75, 400}, {.95, 450}, {.99, 600}, {1, 1000}},
		gap:    distribution{{0, 0}, {.25, .05}, {.5, .12}, {.75, .25}, {.9, .42}, {.95, .56}, {.99, .9}, {.999, 1.5}, {1, 4}},
	},
	{
		name:   "code",
		input:  distribution{{0, 5}, {.05, 75}, {.25, 580}, {.5, 1500}, {.75, 2700}, {.87, 4200}, {.95, 7300}, {1, 7400}},
		output: distribution{{0, 6}, {.25, 9}, {.5, 13}, {.75, 24}, {.9, 50}, {.95, 90}, {.99, 250}, {.999, 700}, {1, 1900}},
		gap:    distribution{{0, 0}, {.25, .002}, {.5, .06}, {.75, .1}, {.95, .4}, {.99, 2}, {.996, 10}, {.999, 70}, {1, 220}},
	},
	{
		name:   "mooncake",
		input:  distribution{{0, 890}, {.05, 900}, {.25, 2300}, {.5, 6900}, {.75, 15_000}, {.9, 27_000}, {.95, 40_000}, {.99, 85_000}, {1, 126_000}},
		output: distribution{{0, 1}, {.05, 10}, {.25, 160}, {.5, 350}, {.75, 470}, {.95, 700}, {.99, 1100}, {1, 2000}},
		gap:    distribution{{0, 0}, {.9, 0}, {.9, 3}, {1, 3}},
		cached: distribution{{0, 0}, {.65, .1}, {.75, .8}, {1, .98}},
	},
}

// Generated returns three workloads shaped like public traces: chat ("conv"), code
// completion with short answers and bursty arrivals ("code"), and long prompts
// ("mooncake"). They are the same every time.
func Generated() []Workload {
	const rows = 20_000
	var all []Workload
	for i, s := range shapes {
		random := rand.New(rand.NewPCG(uint64(i), 1))
		input, output := drifter{random: random}, drifter{random: random}
		w := Workload{Name: s.name, Rows: make([]Row, rows)}
		for i := range w.Rows {
			in := s.input.at(input.next())
			w.Rows[i] = Row{
				Gap:    time.Duration(s.gap.at(random.Float64()) * float64(time.Second)),
				Input:  int(in),
				Output: int(math.Round(s.output.at(output.next()))),
				Cached: int(in * s.cached.at(random.Float64())),
			}
		}
		all = append(all, w)
	}
	return all
}

func (d distribution) at(p float64) float64 {
	for i := 1; i < len(d); i++ {
		if lo, hi := d[i-1], d[i]; p <= hi[0] {
			return lo[1] + (hi[1]-lo[1])*(p-lo[0])/(hi[0]-lo[0])
		}
	}
	return 0
}

// A drifter draws probabilities that are uniform in the long run, but lean one way
// for a few hundred rows at a time, as the sizes in a real trace do.
type drifter struct {
	random *rand.Rand
	lean   float64
}

func (d *drifter) next() float64 {
	const memory, weight = 0.997, 0.25
	blend := func(old, share float64) float64 {
		return share*old + math.Sqrt(1-share*share)*d.random.NormFloat64()
	}
	d.lean = blend(d.lean, memory)
	return (1 + math.Erf(blend(d.lean, weight)/math.Sqrt2)) / 2
}
