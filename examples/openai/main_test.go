package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pacer/pacer/governor/governortest"
)

func TestEveryLineIsAnsweredWithNoRefusal(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
	t.Setenv("OPENAI_API_KEY", "test")
	synctest.Test(t, func(t *testing.T) {
		api := governortest.New(governortest.Config{Limits: governortest.Limits{RPM: 60}})
		var out strings.Builder
		if err := run(t.Context(), api.Transport(), strings.NewReader(strings.Repeat("Why?\r\n\r\n", 200)), &out); err != nil {
			t.Fatal(err)
		}
		if answers := strings.Count(out.String(), "\"Why?\"\t\"All in good time."); answers != 200 || api.Stats().Refused != 0 {
			t.Errorf("%d answers of 200, and the provider saw %+v", answers, api.Stats())
		}
	})
}

func TestAFailureNamesTheLineAndNotItsText(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
	t.Setenv("OPENAI_API_KEY", "test")
	synctest.Test(t, func(t *testing.T) {
		api := governortest.New(governortest.Config{Script: func(call *governortest.Call) {
			call.Fault = &governortest.Fault{Status: http.StatusBadRequest}
		}})
		err := run(t.Context(), api.Transport(), strings.NewReader("\nSECRET\n\n"), io.Discard)
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want line 2 and no question", err)
		}
	})
}
