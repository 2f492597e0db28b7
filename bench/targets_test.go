package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/bench/internal/report"
	"github.com/pacer/pacer/bench/internal/scenario"
	"github.com/pacer/pacer/bench/internal/workload"
)

// runOnce runs one seed as the command would, with the governor unless args name others.
func runOnce(t *testing.T, args ...string) []report.Row {
	t.Helper()
	opts, err := parseOptions(append([]string{"-clients", "pacer", "-seeds", "1"}, args...))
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

func holdToTargets(t *testing.T, targetOf func(report.Row) scenario.Target, args ...string) {
	t.Helper()
	var missed []report.Row
	for _, r := range runOnce(t, args...) {
		if r.Target = targetOf(r); len(r.Misses()) > 0 {
			missed = append(missed, r)
		}
	}
	if len(missed) > 0 {
		var table strings.Builder
		if err := report.Text(&table, missed); err != nil {
			t.Fatal(err)
		}
		t.Errorf("%d scenarios missed their targets:\n%s", len(missed), &table)
	}
}

func TestQuickScenariosMeetTheirTargets(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation")
	}
	holdToTargets(t, func(r report.Row) scenario.Target { return r.Target }, "-quick")
}

func TestSmallPoolsMeetTheirTargets(t *testing.T) {
	holdToTargets(t, func(r report.Row) scenario.Target { return r.Target }, "-run", `^pool/(requests/4|down/requests/2|room/2)$`)
}

func TestJobsFromThePublicTraces(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation")
	}
	const floor = 95 // with no 429 and nothing lost
	args := []string{"-run", `^bucket/.*/(openai/(requests|tokens|tokens/dense|tokens/slow)|anthropic/(input|input/slow|output|output/slow|tier1))(/stream)?$`}
	for _, name := range []string{"AzureLLMInferenceTrace_conv.csv", "AzureLLMInferenceTrace_code.csv", "conversation_trace.jsonl"} {
		path := filepath.Join("..", "..", "shared", "traces", name)
		if _, err := os.Stat(path); err != nil {
			t.Skip("the public traces are not in ../shared/traces")
		}
		args = append(args, "-trace", path)
	}
	holdToTargets(t, func(r report.Row) scenario.Target {
		if r.Target.Speed = floor; strings.HasSuffix(r.Scenario, "/slow") {
			// No header comes for 30 s, so a refusal is the first news of the limit.
			r.Target.Refusals, r.Target.OnlyAtFirst = 0.35, true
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

// One or two of each kind. A change to the generator gives these seeds other jobs.
func TestDrawnJobsKeepTheirFigures(t *testing.T) {
	for seed, target := range map[int]scenario.Target{
		8:  {Speed: 99},
		24: {Speed: 97},
		2:  {Speed: 99},
		4:  {Speed: 99},
		14: {Speed: 95},
		7:  {Speed: 97, Refusals: 12, OnlyAtFirst: true}, // five calls of 42
		19: {Speed: 96},
		3:  {Speed: 80, Refusals: 7}, // four of 65
		5:  {Speed: 97, Refusals: 2},
		11: {Speed: 97, Refusals: 1},
	} {
		holdToTargets(t, func(report.Row) scenario.Target { return target }, "-drawn", "1", "-from", strconv.Itoa(seed))
	}
}

// codeTrace saves the generated workload whose answers are short, so that it can be the first.
func codeTrace(t *testing.T) string {
	t.Helper()
	all := workload.Generated()
	text, at := []byte("TIMESTAMP,ContextTokens,GeneratedTokens\n"), time.Time{}
	for _, row := range all[slices.IndexFunc(all, func(w workload.Workload) bool { return w.Name == "code" })].Rows {
		at = at.Add(row.Gap)
		text = fmt.Appendf(text, "%s,%d,%d\n", at.Format("2006-01-02 15:04:05.0000000"), row.Input, row.Output)
	}
	path := filepath.Join(t.TempDir(), "code.csv")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Each of these needs one mechanism of the model, and misses without it.
func TestServersThatMisleadTheModel(t *testing.T) {
	short := " -trace " + codeTrace(t)
	for _, tc := range []struct {
		name, args      string
		speed, refusals float64
	}{
		{"a window of one call, whose readings say nothing", "-drawn 1 -from 20025", 90, 15},
		{"a tiny bucket that counts refusals", "-drawn 1 -from 20107", 90, 5},
		{"a daily limit in the headers, and a hidden one", "-drawn 1 -from 21797", 90, 15},
		{"a counter that passes for a fixed window at first", "-drawn 1 -from 21771", 55, 1},
		{"a sliding window whose reset we cannot read", "-drawn 1 -from 20799", 45, 1},
		{"a window of a second that always asks for a minute", "-drawn 1 -from 20997", 45, 1},
		{"a bucket of an odd length whose answers take as long", "-drawn 1 -from 20803", 80, 2},
		{"a nearly spent bucket that passes for a window that others opened", "-drawn 1 -from 20515", 95, 0.1},
		{"a bucket that leaves out output, behind slow answers", "-drawn 1 -from 22333", 80, 0},
		{"streams whose limit shows only in refusals", "-drawn 1 -from 21345", 80, 5},
		{"streams whose refusals show no size either", "-drawn 1 -from 22041", 80, 8},
		{"a hidden bucket of small prompts, which is tested when it is empty", "-drawn 1 -from 21449", 95, 4},
		{"a hidden window that always asks for a second", "-drawn 1 -from 20423", 85, 25},
		{"a window that others opened", "-drawn 1 -from 21855", 90, 0},
		{"a window that returns while calls are kept to look with", "-drawn 1 -from 20337", 80, 1},
		{"a window that charges tokens at the end", "-drawn 1 -from 20751", 95, 0.3},
		{"a window whose refusals overtake its answers", "-drawn 1 -from 24081", 85, 4},
		{"a window that passes for one whose reset we cannot read", "-drawn 1 -from 24651", 75, 4},
		{"a counter of no stated size that passes for a slower bucket", "-drawn 1 -from 23379", 72, 1},
		{"a window that states each call's cost, and leaves out output", "-drawn 1 -from 25317", 65, 1},
		{"a window that counts a call when it has finished", "-run ^window/mistral/fixed$" + short, 95, 0.1},
		{"a window of ten seconds that shows only what remains", "-run ^window/azure/per-10s/sliding$ -seed 503 -seeds 2" + short, 93, 0.5},
		{"a window that a call opens after a slow way", "-run ^window/fixed/x-delta$ -seeds 3", 99, 0},
		{"a sliding counter that rounds its count", "-run ^window/sliding-counter/x-delta-10s$", 98, 0.1},
		{"a fleet that starts together", "-run ^fleet/4/requests/together$ -seeds 6", 97, 0.1},
		{"a fleet that starts together under no stated limit", "-run ^fleet/20/window/sliding$", 88, 1},
		{"a fleet that leaves a sliding window to its slowest", "-run ^fleet/20/window/sliding$ -seeds 4" + short, 91, 1.5},
		{"a fleet that starts one by one", "-run ^fleet/20/requests/one-by-one$ -seed 2" + short, 97, 0.35},
		{"a fleet whose first holds are wild", "-run ^fleet/20/output/together$ -seed 2" + short, 97, 0.1},
		{"a fleet that runs into debt on output", "-run ^fleet/4/output/together$ -seed 5" + short, 96, 0.1},
		{"two models on one quota", "-run ^fleet/two-models/requests$ -seeds 2", 97, 0.1},
		{"a process that is too small to be noticed", "-run ^fleet/two-models/requests$ -seed 5" + short, 98, 1},
		{"two models that each see a full bucket", "-run ^fleet/two-models/requests$ -seed 2" + short, 97, 0.1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			target := scenario.Target{Speed: tc.speed, Refusals: tc.refusals}
			holdToTargets(t, func(report.Row) scenario.Target { return target }, strings.Fields(tc.args)...)
		})
	}
}

func TestOneSeedGivesOneResult(t *testing.T) {
	for _, args := range []string{
		"-drawn 7 -from 2 -clients none,retryablehttp",
		"-run gateways/(litellm-(pool|key-all)|haproxy)/short|fleet/neighbour/requests -clients none,retryablehttp",
		"-drawn 16 -from 3",
		"-run bucket/conv/anthropic/output/stream|fleet/4/tokens/together|window/cerebras",
		"-run fleet/silent/fixed/store|pool/store/tokens",
	} {
		if diff := cmp.Diff(runOnce(t, strings.Fields(args)...), runOnce(t, strings.Fields(args)...)); diff != "" {
			t.Errorf("%s: %s", args, diff)
		}
	}
}
