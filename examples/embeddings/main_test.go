package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pacer/pacer/governor/governortest"
)

func TestManyTextsCostFewRequests(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
	t.Setenv("OPENAI_API_KEY", "test")
	const texts = 950
	var in, out strings.Builder
	for i := range texts {
		fmt.Fprintf(&in, "text %d\r\n", i)
	}
	synctest.Test(t, func(t *testing.T) {
		api := governortest.New(governortest.Config{Limits: governortest.Limits{RPM: 5}})
		if err := run(t.Context(), api.Transport(), strings.NewReader(in.String()), &out); err != nil {
			t.Fatal(err)
		}
		if stats := api.Stats(); stats.Calls != 10 || stats.Refused != 0 {
			t.Errorf("the provider saw %+v, want 10 calls and no refusal", stats)
		}
	})
	results := json.NewDecoder(strings.NewReader(out.String()))
	for i := range texts {
		var got embedded
		if err := results.Decode(&got); err != nil || got.Text != fmt.Sprint("text ", i) || len(got.Vector) == 0 {
			t.Fatalf("result %d is %+v, with error %v", i, got, err)
		}
	}
}
