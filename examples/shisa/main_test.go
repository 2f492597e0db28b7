package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/pacer/pacer/governor/governortest"
)

// budget allows 60 calls a minute in bursts of ten, and names its wait only in prose.
type budget struct{ *rate.Limiter }

func (b budget) Admit(now time.Time, _ *governortest.Call, _ http.Header) *governortest.Fault {
	if b.AllowN(now, 1) {
		return nil
	}
	return &governortest.Fault{Status: 429, Body: fmt.Sprintf(`{"detail":"Too many requests. Retry after %.2fs"}`, 1.01-b.TokensAt(now))}
}

func (budget) Finish(time.Time, *governortest.Call, http.Header) {}

// asChat lets the fake provider, which has no translation or speech, answer every service.
type asChat struct{ next http.RoundTripper }

func (a asChat) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Body.Close()
	req = req.Clone(req.Context())
	req.URL.Path, req.Body = "/v1/chat/completions", io.NopCloser(strings.NewReader(`{"model":"m"}`))
	return a.next.RoundTrip(req)
}

func TestServicesShareOneBudget(t *testing.T) {
	const texts = 200
	*baseURL = "http://127.0.0.1"
	for declared, mostRefused := range map[int]int{60: 0, 0: 30} {
		*rpm = declared
		synctest.Test(t, func(t *testing.T) {
			api := governortest.New(governortest.Config{Limiter: budget{rate.NewLimiter(1, 10)}})
			start := time.Now()
			var out strings.Builder
			if err := run(t.Context(), asChat{api.Transport()}, slices.Repeat([]string{"こんにちは"}, texts), &out); err != nil {
				t.Fatal(err)
			}
			if stats := api.Stats(); strings.Count(out.String(), "\n") != 3*texts || stats.Refused > mostRefused || time.Since(start) > 11*time.Minute {
				t.Errorf("with -rpm %d, after %v the provider saw %+v", declared, time.Since(start), stats)
			}
		})
	}
}
