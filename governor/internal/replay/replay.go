// Package replay keeps a request so that it can be sent several times.
package replay

import (
	"bytes"
	"cmp"
	"errors"
	"hash/maphash"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/pacer/pacer/governor/internal/wire"
)

// MaxBody is the largest body that is kept.
const MaxBody = 32 << 20

// Request is a request that may be sent several times.
type Request struct {
	*http.Request
	// Kept is the whole body, or nil.
	Kept []byte

	unread      io.ReadCloser // the body for the first attempt, if it is not kept
	fingerprint atomic.Uint64
	borrowed    bool // Kept is the caller's own memory
	intact      bool // the request itself can be the next attempt
}

// Take takes over req and its body.
func (r *Request) Take(req *http.Request) error {
	r.Request = req
	if !r.hasBody() {
		return nil
	}
	if !Keeps(req) {
		r.unread = req.Body
		return nil
	}
	if body, ok := req.Body.(immutableBody); ok && len(body.ImmutableBytes()) <= MaxBody {
		r.Kept = body.ImmutableBytes()
		return req.Body.Close()
	}
	if borrow(&r.Kept, req.Body); len(r.Kept) > 0 && int64(len(r.Kept)) == req.ContentLength {
		r.borrowed, r.intact = true, req.GetBody != nil
		return nil
	}
	r.Kept = nil

	body, err := readBody(req)
	if err == nil && len(body) > MaxBody {
		r.unread = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(body), req.Body), req.Body}
		return nil
	}
	req.Body.Close()
	r.Kept = body
	return err
}

// Keeps reports whether req's body would be kept in memory.
func Keeps(req *http.Request) bool {
	if req.ContentLength > MaxBody {
		return false
	}
	media := wire.MediaType(req.Header)
	switch media {
	case "", "text/plain", "application/x-www-form-urlencoded":
		// curl and fetch label JSON so by default. Without a length it may be a live stream.
		return req.ContentLength > 0
	}
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

// readBody reads a body, or as much as shows that it is too large to keep.
func readBody(req *http.Request) ([]byte, error) {
	if req.ContentLength <= 0 {
		return io.ReadAll(io.LimitReader(req.Body, MaxBody+1))
	}
	// A byte too many is kept, for the transport below to refuse as it always would.
	body := make([]byte, req.ContentLength+1)
	n, err := io.ReadFull(req.Body, body)
	if int64(n) == req.ContentLength && errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return body[:n], err
}

func (r *Request) hasBody() bool { return r.Body != nil && r.Body != http.NoBody }

// Next returns the request for one attempt.
func (r *Request) Next() (*http.Request, error) {
	if !r.hasBody() || r.intact {
		r.intact = false
		return r.Request, nil
	}
	req := *r.Request
	var err error
	switch kept := r.Kept; {
	case r.unread != nil:
		req.Body, r.unread = r.unread, nil
	case kept != nil:
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(kept)), nil }
		fallthrough
	default:
		req.Body, err = req.GetBody()
	}
	return &req, err
}

// Detach makes Kept safe to use after RoundTrip has returned, even if the caller
// reuses its buffer too soon.
func (r *Request) Detach() {
	if r.borrowed {
		r.Kept, r.borrowed = bytes.Clone(r.Kept), false
	}
}

// Release closes a body that no attempt has taken.
func (r *Request) Release() {
	if r.unread != nil {
		r.unread.Close()
	}
}

// Replayable reports whether Next may be called more than once.
func (r *Request) Replayable() bool { return r.Kept != nil || r.GetBody != nil || !r.hasBody() }

// Recalls reports whether the response describes an earlier call, so that its usage
// and errors are not this one's.
func (r *Request) Recalls() bool {
	return r.Method == "" || r.Method == http.MethodGet || strings.HasSuffix(r.URL.Path, "/cancel")
}

// Idempotent reports whether the request says that sending it again does no harm.
func (r *Request) Idempotent() bool {
	switch cmp.Or(r.Method, http.MethodGet) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

// Size is the length of the body, as far as it is known.
func (r *Request) Size() int64 { return max(r.ContentLength, int64(len(r.Kept))) }

var seed = maphash.MakeSeed()

// Fingerprint is the same for requests with the same URL and body, within one
// process. An upload counts by its length. It is safe for concurrent use.
func (r *Request) Fingerprint() uint64 {
	if r.fingerprint.Load() == 0 {
		type identity struct {
			host, path, query string
			length            int64
			body              uint64
		}
		r.fingerprint.Store(maphash.Comparable(seed, identity{r.URL.Host, r.URL.Path, r.URL.RawQuery, r.ContentLength, maphash.Bytes(seed, r.Kept)}))
	}
	return r.fingerprint.Load()
}
