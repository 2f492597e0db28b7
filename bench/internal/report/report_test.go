package report

import (
	"strings"
	"testing"

	"github.com/pacer/pacer/bench/internal/scenario"
	"github.com/pacer/pacer/bench/internal/trial"
)

func TestVerdicts(t *testing.T) {
	fleet := scenario.Fleets
	fleet.Fairness, fleet.SparesNeighbour = 0.95, true
	for want, row := range map[string]Row{
		"met":                                 {Target: scenario.Windows, Results: []trial.Result{{Speed: 95, Refusals: 0.5}}},
		"none":                                {Target: scenario.Crowds, Results: []trial.Result{{Speed: 1, Lost: 1}}},
		"MISSED speed, 429s, lost":            {Target: scenario.Windows, Results: []trial.Result{{Speed: 94.9, Refusals: 0.51, Lost: 1}}},
		"MISSED recovery":                     {Target: scenario.Recovery, Results: []trial.Result{{Speed: 100, Recovery: 301}}},
		"MISSED fairness, neighbour's 429s":   {Target: fleet, Results: []trial.Result{{Speed: 100, Fairness: 0.9, NeighbourRefusals: 1}}},
		"on average; worst seed MISSED speed": {Target: scenario.Windows, Results: []trial.Result{{Speed: 100}, {Speed: 94}}},
	} {
		if got := row.verdict(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheTableShowsWhereAPeerWins(t *testing.T) {
	row := func(client string, results ...trial.Result) Row { return Row{"s", scenario.Buckets, client, results} }
	var out strings.Builder
	err := Markdown(&out, []Row{
		row("pacer", trial.Result{Speed: 99}, trial.Result{Speed: 98}),
		row("careful", trial.Result{Speed: 100}),
		row("reckless", trial.Result{Speed: 99, Lost: 3}),
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"| s | pacer | 98.5 (98.0) | 0.00 (0.00) | 0 (0) | 0.0 (0.0) | 0.0 (0.0) | met |  |\n",
		"| s | careful | 100.0 | 0.00 | 0 | 0.0 | 0.0 |  | beats pacer: faster |\n",
		"| s | reckless | 99.0 | 0.00 | 3 | 0.0 | 0.0 |  |  |\n",
		"1 of 1; MISSED a mean of 99%",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestLargeCountsAreWrittenInFull(t *testing.T) {
	if got, want := lost.cell([]trial.Result{{Lost: 99_930}, {Lost: 10}}), "49970 (99930)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
