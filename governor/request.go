package governor

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
)

// MaxBufferedBody is the largest request body that the transport keeps, 32 MiB, to
// estimate its cost and to resend it. A larger one, like any upload, goes through
// unbuffered at the cost of one request, and is resent only if it has GetBody.
const MaxBufferedBody = 32 << 20

// outgoing is a request that may be sent several times.
type outgoing struct {
	req      *http.Request
	buffered []byte        // the whole body, or nil
	unread   io.ReadCloser // the body for the first attempt, if it is not buffered
}

// bufferedBody is a body whose bytes are in memory already, and need no copy.
type bufferedBody interface{ Bytes() []byte }

// newOutgoing takes over the request's body.
func newOutgoing(req *http.Request) (outgoing, error) {
	out := outgoing{req: req}
	if req.Body == nil || req.Body == http.NoBody {
		return out, nil
	}
	if !Buffers(req) {
		out.unread = req.Body
		return out, nil
	}
	if body, ok := req.Body.(bufferedBody); ok && len(body.Bytes()) <= MaxBufferedBody {
		out.buffered = body.Bytes()
		return out, req.Body.Close()
	}

	body, err := readBody(req)
	if err == nil && len(body) > MaxBufferedBody {
		out.unread = &previewedBody{start: *bytes.NewReader(body), ReadCloser: req.Body}
		return out, nil
	}
	req.Body.Close()
	out.buffered = body
	return out, err
}

// Buffers reports whether the transport would keep req's body in memory, as it does
// with JSON of at most [MaxBufferedBody] bytes. A server can budget for it by this.
func Buffers(req *http.Request) bool {
	if req.ContentLength > MaxBufferedBody {
		return false
	}
	media, _, _ := strings.Cut(first(req.Header, "Content-Type"), ";")
	switch media = strings.ToLower(strings.TrimSpace(media)); media {
	case "", "text/plain", "application/x-www-form-urlencoded":
		// curl and fetch label JSON so by default. Without a length it may be a live stream.
		return req.ContentLength > 0
	}
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

// readBody reads a body, or as much as shows that it is too large to keep.
func readBody(req *http.Request) ([]byte, error) {
	if req.ContentLength <= 0 {
		return io.ReadAll(io.LimitReader(req.Body, MaxBufferedBody+1))
	}
	// A byte too many is kept, for the transport below to refuse as it always would.
	body := make([]byte, req.ContentLength+1)
	n, err := io.ReadFull(req.Body, body)
	if int64(n) == req.ContentLength && errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return body[:n], err
}

// next returns the request for one attempt.
func (o *outgoing) next() (*http.Request, error) {
	if o.req.Body == nil || o.req.Body == http.NoBody {
		return o.req, nil
	}
	req := *o.req
	var err error
	switch buffered := o.buffered; {
	case o.unread != nil:
		req.Body, o.unread = o.unread, nil
	case buffered != nil:
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(buffered)), nil }
		fallthrough
	default:
		req.Body, err = req.GetBody()
	}
	return &req, err
}

// close closes a body that no attempt has taken.
func (o *outgoing) close() {
	if o.unread != nil {
		o.unread.Close()
	}
}

func (o *outgoing) replayable() bool {
	return o.buffered != nil || o.req.GetBody != nil || o.req.Body == nil || o.req.Body == http.NoBody
}

// recalls reports whether the response describes an earlier call, so that its usage
// and errors are not this one's.
func (o *outgoing) recalls() bool {
	return o.req.Method == "" || o.req.Method == http.MethodGet || strings.HasSuffix(o.req.URL.Path, "/cancel")
}

func (o *outgoing) idempotent() bool {
	switch cmp.Or(o.req.Method, http.MethodGet) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return first(o.req.Header, "Idempotency-Key") != "" || first(o.req.Header, "X-Idempotency-Key") != ""
}
