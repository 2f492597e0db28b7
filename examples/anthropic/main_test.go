package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pacer/pacer/governor/governortest"
)

func TestAnswersAreStreamedAndCountedWithNoRefusal(t *testing.T) {
	t.Setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1")
	t.Setenv("ANTHROPIC_API_KEY", "test")
	synctest.Test(t, func(t *testing.T) {
		api := governortest.New(governortest.Config{Provider: governortest.Anthropic, Limits: governortest.Limits{RPM: 5}})
		var out strings.Builder
		if err := run(t.Context(), api.Transport(), slices.Repeat([]string{"Why?"}, 20), &out); err != nil {
			t.Fatal(err)
		}
		stats := api.Stats()
		total := fmt.Sprintf("\n%d tokens in, %d out\n", stats.InputTokens, stats.OutputTokens)
		if text := out.String(); strings.Count(text, "\n\nAll in good time.") != 19 || !strings.HasSuffix(text, total) || stats.Refused != 0 {
			t.Errorf("the provider saw %+v, and the output is:\n%s", stats, text)
		}
	})
}
