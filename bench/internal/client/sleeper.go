package client

import (
	"net/http"
	"sync"
	"time"

	"github.com/pacer/pacer/headers"
)

// A sleeper stops sending until the reset whenever under a tenth of a limit remains.
type sleeper struct {
	next http.RoundTripper

	mu    sync.Mutex
	until time.Time
}

func sleepToReset(_ Brief, next http.RoundTripper) http.RoundTripper {
	return retrying(&sleeper{next: next})
}

func (s *sleeper) RoundTrip(r *http.Request) (*http.Response, error) {
	for d := s.pause(0); d > 0; d = s.pause(0) {
		if err := sleep(r.Context(), d); err != nil {
			return nil, err
		}
	}
	resp, err := s.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	report := headers.Parse(resp.Header, time.Now())
	if refused(resp) {
		s.pause(report.RetryAfter.Value)
	}
	for _, l := range report.Limits {
		if l.Remaining.Known && l.Remaining.Value <= l.Limit.Value/10 {
			s.pause(l.Reset.Value)
		}
	}
	return resp, nil
}

// pause makes the pause last at least d, and returns what is left of it.
func (s *sleeper) pause(d time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if until := now.Add(d); until.After(s.until) {
		s.until = until
	}
	return s.until.Sub(now)
}
