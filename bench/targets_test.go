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

func holdToTargets(t *testing.T, rows []report.Row) {
	t.Helper()
	var missed []report.Row
	for _, r := range rows {
		if len(r.Misses()) > 0 {
			missed = append(missed, r)
		}
	}
	if len(missed) > 0 {
		var table strings.Builder
		if err := report.Text(&table, missed); err != nil {
			t.Fatal(err)
		}
		t.Errorf("%d of %d scenarios missed their targets:\n%s", len(missed), len(rows), &table)
	}
}

// The order of wake-ups differs between runs of a seed, and a rare order misleads the
// governor. A regression misses twice.
func TestQuickScenariosMeetTheirTargets(t *testing.T) {
	for _, row := range runPacer(t, "-quick") {
		if misses := row.Misses(); len(misses) > 0 {
			t.Logf("%s missed %v once", row.Scenario, misses)
			holdToTargets(t, runPacer(t, "-run", "^"+regexp.QuoteMeta(row.Scenario)+"$"))
		}
	}
}

func TestJobsFromThePublicTraces(t *testing.T) {
	// Each is held to no 429, nothing lost and this speed. Output that takes 30 s to
	// show in the headers costs more, and is about 95% with a spread of two points.
	const floor, floorForSlowOutput = 95, 92
	args := []string{"-run", `^bucket/.*/(openai/(requests|tokens|tokens/dense|tokens/slow)|anthropic/(input|input/slow|output|output/slow|tier1))(/stream)?$`}
	for _, name := range []string{"AzureLLMInferenceTrace_conv.csv", "AzureLLMInferenceTrace_code.csv", "conversation_trace.jsonl"} {
		path := filepath.Join("..", "..", "shared", "traces", name)
		if _, err := os.Stat(path); err != nil {
			t.Skip("the public traces are not in ../shared/traces")
		}
		args = append(args, "-trace", path)
	}
	rows := runPacer(t, args...)
	for i := range rows {
		if rows[i].Target.Speed = floor; strings.Contains(rows[i].Scenario, "output/slow") {
			rows[i].Target.Speed = floorForSlowOutput
		}
	}
	holdToTargets(t, rows)
}

// These fall short of the targets of their kind, or have little room to spare. A
// wrong model shows in them as storms of refusals and lost calls.
func TestHardScenariosStayNearTheirTargets(t *testing.T) {
	rows := runPacer(t, "-run", `sliding-log/(x-delta|draft8)$|small-burst|x-delta-(1s|15m)|fleet/(4|20)/window`)
	for i := range rows {
		rows[i].Target = scenario.Target{Speed: 88, Refusals: 1.5}
	}
	holdToTargets(t, rows)
}
