package replay

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// An SDK waits at most a minute before it tries again.
	tryMemory = 2 * time.Minute
	maxTries  = 1 << 16
)

// Try returns which try of an SDK's the request is, from 1, or 0 if it does not say.
func (r *Request) Try() int {
	if count := r.Header["X-Stainless-Retry-Count"]; len(count) > 0 { // OpenAI, Anthropic, Groq and others
		retries, _ := strconv.Atoi(count[0])
		return retries + 1
	}
	if values := r.Header["Amz-Sdk-Request"]; len(values) > 0 {
		_, attempt, _ := strings.Cut(values[0], "attempt=")
		attempt, _, _ = strings.Cut(attempt, ";")
		try, _ := strconv.Atoi(attempt)
		return try
	}
	return 0
}

// Past is what has become of a call so far.
type Past struct {
	Billed  int32     // failed attempts that may have been billed
	Resent  bool      // an attempt has followed the first of them
	Err     error     // with which the latest of them broke, if it did
	Arrival time.Time // its place in the queue, if it was handed back from there
}

// Tries carries a call's Past from one try of an SDK to the next. It is safe for
// concurrent use, and the zero value is ready.
type Tries struct {
	used   atomic.Bool // most programs never keep one, and need not read a request's headers
	mu     sync.Mutex
	recent *simplelru.LRU[uint64, datedPast]
}

type datedPast struct {
	Past
	at time.Time
}

// Keep stores the Past of a try that has ended, in case the SDK makes another.
func (t *Tries) Keep(r *Request, past Past) {
	if past.Billed == 0 && past.Arrival.IsZero() || r.Try() == 0 {
		return
	}
	id := r.Fingerprint()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recent == nil {
		t.recent, _ = simplelru.NewLRU[uint64, datedPast](maxTries, nil) // the size is valid
		t.used.Store(true)
	}
	t.recent.Add(id, datedPast{past, time.Now()})
}

// Before returns what became of the SDK's earlier tries at r.
func (t *Tries) Before(r *Request) Past {
	if !t.used.Load() || r.Try() < 2 {
		return Past{}
	}
	id := r.Fingerprint()
	t.mu.Lock()
	defer t.mu.Unlock()
	if kept, ok := t.recent.Peek(id); ok && time.Since(kept.at) < tryMemory {
		return kept.Past
	}
	return Past{}
}
