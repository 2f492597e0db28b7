package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pacer/pacer/bench/internal/report"
	"github.com/pacer/pacer/bench/internal/scenario"
)

// runPacer runs the governor on one seed, as the command would.
func runPacer(t *testing.T, args ...string) []report.Row {
	t.Helper()
	opts, err := parseOptions(append(args, "-clients", "pacer", "-seeds", "1"))
	if err != nil {
		t.Fatal(err)
	}
	m, err := opts.matrix()
	if err != nil {
		t.Fatal(err)
	}
	rows, err := m.run()
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

// holdToTargets fails a scenario that misses its target in three runs. The order of
// wake-ups differs between runs of a seed, most of all under the race detector, and
// a rare order misleads the governor. A regression misses every time.
func holdToTargets(t *testing.T, targetOf func(report.Row) scenario.Target, args ...string) {
	t.Helper()
	var table strings.Builder
	for range 3 {
		var missed []report.Row
		var names []string
		for _, r := range runPacer(t, args...) {
			if r.Target = targetOf(r); len(r.Misses()) > 0 {
				missed, names = append(missed, r), append(names, regexp.QuoteMeta(r.Scenario))
			}
		}
		if len(missed) == 0 {
			return
		}
		if err := report.Text(&table, missed); err != nil {
			t.Fatal(err)
		}
		args = append(args, "-run", "^("+strings.Join(names, "|")+")$")
	}
	t.Errorf("scenarios missed their targets in three runs:\n%s", &table)
}

func TestQuickScenariosMeetTheirTargets(t *testing.T) {
	holdToTargets(t, func(r report.Row) scenario.Target { return r.Target }, "-quick")
}

func TestJobsFromThePublicTraces(t *testing.T) {
	// Each is held to no 429, nothing lost and this speed. Output that takes 30 s to
	// show in the headers costs more, and is about 95% with a spread of two points. So
	// are rows near the size of the whole limit, by the order in which they leave.
	const floor, lowFloor = 95, 92
	args := []string{"-run", `^bucket/.*/(openai/(requests|tokens|tokens/dense|tokens/slow)|anthropic/(input|input/slow|output|output/slow|tier1))(/stream)?$`}
	for _, name := range []string{"AzureLLMInferenceTrace_conv.csv", "AzureLLMInferenceTrace_code.csv", "conversation_trace.jsonl"} {
		path := filepath.Join("..", "..", "shared", "traces", name)
		if _, err := os.Stat(path); err != nil {
			t.Skip("the public traces are not in ../shared/traces")
		}
		args = append(args, "-trace", path)
	}
	holdToTargets(t, func(r report.Row) scenario.Target {
		if r.Target.Speed = floor; strings.Contains(r.Scenario, "output/slow") || strings.Contains(r.Scenario, "conversation_trace/anthropic/tier1") {
			r.Target.Speed = lowFloor
		}
		return r.Target
	}, args...)
}

// These fall short of the targets of their kind, or have little room to spare. A
// wrong model shows in them as storms of refusals and lost calls.
func TestHardScenariosStayNearTheirTargets(t *testing.T) {
	near := func(report.Row) scenario.Target { return scenario.Target{Speed: 88, Refusals: 1.5} }
	holdToTargets(t, near, "-run", `sliding-log/(x-delta|draft8)$|small-burst|x-delta-(1s|15m)|fleet/(4|20)/window`)
}
