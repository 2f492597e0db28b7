package governor

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/pacer/pacer/governor/internal/classify"
	"github.com/pacer/pacer/governor/internal/wire"
)

// Classify says why a call failed, given what an http.Client or an SDK
// returned. Either argument may be nil. It understands this package's errors,
// those of the OpenAI, Anthropic, Google and AWS SDKs, and context and network errors.
//
// It reads the start of the body of a 4xx or 5xx response, and leaves resp.Body
// whole for the caller. A successful response fails if the transport found no answer
// in it, or in as much of it as the caller has read. ClassifyBody finds an error inside any other.
func Classify(resp *http.Response, err error) Failure {
	refused := resp != nil && (resp.StatusCode >= http.StatusBadRequest || classify.HasFailed(resp.Header))
	if err != nil {
		if f := classifyError(err); f.Kind != KindUnknown || !refused {
			return f
		}
	}
	if resp == nil {
		return Failure{}
	}
	if body, watched := resp.Body.(*watchedBody); watched && !refused {
		return body.failed()
	}
	if !refused {
		return Failure{}
	}
	evidence := classify.FromResponse(resp)
	evidence.Body = wire.ParseError(wire.PlainError(resp.Header, previewBody(resp)))
	return classify.Marked(evidence)
}

// ClassifyBody is Classify for a response whose body has been read. It also
// finds an error inside a successful response, in JSON or in an event stream.
func ClassifyBody(status int, header http.Header, body []byte) Failure {
	return classifyBody(status, header, nil, body)
}

func classifyBody(status int, header http.Header, request, body []byte) Failure {
	if status >= http.StatusBadRequest || classify.HasFailed(header) {
		return classify.Marked(classify.Evidence{Status: status, Header: header, Body: wire.ParseError(body), Request: request})
	}
	// A stored body may have lost its headers or its compression, so it speaks for itself.
	described := http.Header{"Content-Type": {"text/event-stream"}}
	switch start := bytes.TrimLeft(body, " \t\r\n\uFEFF"); {
	case bytes.HasPrefix(start, []byte("{")), bytes.HasPrefix(start, []byte("[")):
		described.Set("Content-Type", "application/json")
	case wire.IsFramed(body):
		described.Set("Content-Type", wire.FramedType)
	case bytes.HasPrefix(body, []byte("\x1f\x8b")):
		described = header
	}
	var meter wire.Meter
	meter.Start(described)
	meter.Write(body)
	meter.Write([]byte("\n\n")) // ends an event that was stored without its blank line
	usage := meter.Usage()
	fault, failed := meter.Fault()
	if !failed {
		return Failure{}
	}
	f := classify.Marked(classify.Evidence{Status: status, Header: header, Body: fault, Request: request})
	f.MayBeBilled = f.MayBeBilled || usage.Output > 0
	return f
}

// ownError is an error that this package made.
type ownError interface {
	error
	failure() Failure
}

func classifyError(err error) Failure {
	if own, ok := errors.AsType[ownError](err); ok {
		return own.failure()
	}
	f := classify.Error(err, previewBody)
	if f.Status == 0 {
		f.MayBeBilled = f.Temporary && !classify.Unsent(err)
	}
	return f
}

// previewBody returns the start of a response's body, and puts it back.
func previewBody(resp *http.Response) []byte {
	if resp.Body == nil {
		return nil
	}
	start, err := io.ReadAll(io.LimitReader(resp.Body, wire.MaxErrorBody))
	resp.Body = &previewedBody{start: start, err: err, ReadCloser: resp.Body}
	return start
}

// previewedBody replays what was read from a body, and then the error that
// stopped the reading or else the rest.
type previewedBody struct {
	start  []byte
	buffer *peekBuffer // to give back once start has been read, or nil
	err    error
	io.ReadCloser
}

func (b *previewedBody) Read(p []byte) (int, error) {
	switch {
	case len(b.start) > 0:
		n := copy(p, b.start)
		if b.start = b.start[n:]; len(b.start) == 0 && b.buffer != nil {
			peekBuffers.Put(b.buffer)
			b.start, b.buffer = nil, nil
		}
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
