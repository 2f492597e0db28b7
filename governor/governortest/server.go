// Package governortest is a fake LLM API with rate limits, for testing code that
// calls a real one.
//
// A [Server] answers Chat Completions, Responses, Embeddings and Anthropic
// Messages, plain and streamed, on any path that ends like the real one. Its
// limiter has the habits that make real ones hard to follow: headers that are
// stale and rounded, calls that overtake each other, output charged as it is
// generated, and token counts that the caller cannot know in advance.
//
//	api := governortest.New(governortest.Config{Limits: governortest.Limits{RPM: 60}})
//	client := &http.Client{Transport: api.Transport()}
//
// The transport opens no socket and so works inside [testing/synctest], where an
// hour of traffic takes a moment. For a real port, pass the Server to
// [net/http/httptest.NewServer].
package governortest

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// Server is a fake API. It is safe for concurrent use and needs no Close. It keeps
// about 200 bytes for each distinct request body.
type Server struct {
	cfg Config

	mu       sync.Mutex
	quota    quota
	stats    Stats
	requests map[digest]*request
	cache    map[digest]time.Time // when each cached prompt prefix expires
}

// New returns a Server whose buckets are full.
func New(cfg Config) *Server {
	cfg.BytesPerToken = cmp.Or(cfg.BytesPerToken, 4)
	cfg.OutputTokens = cmp.Or(cfg.OutputTokens, 50)
	cfg.Latency = cmp.Or(cfg.Latency, 40*time.Millisecond)
	cfg.FirstToken = cmp.Or(cfg.FirstToken, 300*time.Millisecond)
	cfg.PerToken = cmp.Or(cfg.PerToken, 15*time.Millisecond)
	s := &Server{cfg: cfg, requests: map[digest]*request{}, cache: map[digest]time.Time{}}
	s.quota.provider = cfg.Provider
	s.SetLimits(cfg.Limits)
	return s
}

// SetLimits changes the limits from now on. A lowered bucket loses what no longer
// fits; a raised one has to fill.
func (s *Server) SetLimits(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quota.resize(time.Now(), limits)
}

// Stats returns the counts so far and the buckets' present levels.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quota.advance(time.Now())
	stats := s.stats
	stats.Levels = Levels{s.quota.requests.level, s.quota.tokens.level, s.quota.input.level, s.quota.output.level}
	return stats
}

// Transport returns a RoundTripper that hands every request to s in memory,
// whatever its host.
func (s *Server) Transport() http.RoundTripper { return transport{s} }

type transport struct{ server *Server }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t.server.serve(r) }

// ServeHTTP answers as the Transport does, with the same delays.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	resp, err := s.serve(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	for name, values := range resp.Header {
		w.Header()[name] = values
	}
	w.WriteHeader(resp.StatusCode)
	out := flushWriter{w}
	out.flush()
	if _, err := io.Copy(out, resp.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}

type flushWriter struct{ http.ResponseWriter }

func (w flushWriter) Write(p []byte) (int, error) {
	defer w.flush()
	return w.ResponseWriter.Write(p)
}

func (w flushWriter) flush() {
	// A writer that cannot flush still delivers everything at the end.
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

// serve carries one request across the network, through the limits and back.
func (s *Server) serve(r *http.Request) (*http.Response, error) {
	req, attempt, err := s.read(r)
	if err != nil {
		return nil, err
	}
	jitter := s.random(req.digest, attempt)
	there, back := s.oneWay(jitter), s.oneWay(jitter)
	if err := sleep(r.Context(), there); err != nil {
		return nil, err
	}
	x := &exchange{server: s, request: req, header: http.Header{}, back: back}
	x.call.Attempt, x.call.Header = attempt, r.Header
	resp, err := x.respond(r.Context())
	if err := sleep(r.Context(), back); err != nil {
		if resp != nil {
			resp.Body.Close()
		}
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	resp.Request = r
	return resp, nil
}

// random returns the stream of numbers for one use of one request body.
func (s *Server) random(d digest, use int) *rand.Rand {
	const spread = 0x9e3779b97f4a7c15 // keeps neighbouring seeds and uses apart
	return rand.New(rand.NewPCG((s.cfg.Seed+1)*spread+uint64(use), uint64(d)*spread))
}

func (s *Server) oneWay(r *rand.Rand) time.Duration {
	return time.Duration(float64(s.cfg.Latency) / 2 * (1 + r.ExpFloat64()/2))
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
