package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor/governortest"
)

type chatFunc func(language string) *httptest.ResponseRecorder

// withService runs test in simulated time, with the service in front of a fake provider.
func withService(t *testing.T, provider governortest.Config, test func(t *testing.T, chat chatFunc, log *strings.Builder)) {
	t.Setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
	t.Setenv("OPENAI_API_KEY", "test")
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		service, err := newService(governortest.New(provider).Transport(), zerolog.New(zerolog.SyncWriter(&log)))
		if err != nil {
			t.Fatal(err)
		}
		test(t, func(language string) *httptest.ResponseRecorder {
			r, w := httptest.NewRequest(http.MethodPost, "/chat?message=Hello", nil), httptest.NewRecorder()
			r.Header.Set("Accept-Language", language)
			service.ServeHTTP(w, r)
			return w
		}, &log)
	})
}

func TestBusyServiceSaysAtOnceWhenToComeBack(t *testing.T) {
	withService(t, governortest.Config{Limits: governortest.Limits{RPM: 1}}, func(t *testing.T, chat chatFunc, _ *strings.Builder) {
		if w := chat("en"); w.Code != http.StatusOK || !strings.HasPrefix(w.Body.String(), "All in good time.") {
			t.Fatalf("first answer: %d %s", w.Code, w.Body)
		}
		start := time.Now()
		for language, want := range map[string]string{"en-GB": "try again in about a minute", "ja,en;q=0.8": "1分ほど待ってから"} {
			if w := chat(language); w.Code != http.StatusServiceUnavailable || w.Header().Get("Retry-After") == "" || !strings.Contains(w.Body.String(), want) {
				t.Errorf("in %s: %d %v %s", language, w.Code, w.Header(), w.Body)
			}
		}
		if waited := time.Since(start); waited > 0 {
			t.Errorf("the users waited %v to be told", waited)
		}
	})
}

func TestDetailGoesToTheLogAndNotToTheUser(t *testing.T) {
	broke := func(c *governortest.Call) { c.Fault = &governortest.Fault{Status: 429, Code: "insufficient_quota"} }
	withService(t, governortest.Config{Script: broke}, func(t *testing.T, chat chatFunc, log *strings.Builder) {
		if text := chat("en").Body.String(); !strings.Contains(text, "contact support") || strings.Contains(text, "quota") {
			t.Errorf("the user is told %q", text)
		}
		if !strings.Contains(log.String(), `"code":"insufficient_quota"`) {
			t.Errorf("the log is:\n%s", log)
		}
	})
}
