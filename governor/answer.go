package governor

import (
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/pacer/pacer/governor/internal/dispatch"
	"github.com/pacer/pacer/governor/internal/wire"
	"github.com/pacer/pacer/headers"
)

// peekBytes is more than any refusal takes.
const peekBytes = 4 << 10

type peekBuffer [peekBytes]byte

var peekBuffers = sync.Pool{New: func() any { return new(peekBuffer) }}

// answer is a successful response, and what its body has shown so far.
type answer struct {
	x      *exchange
	resp   *http.Response
	peeked []byte      // read already, and still to be handed over
	buffer *peekBuffer // that peeked lies in, or nil
	meter  wire.Meter
}

func (a *answer) start(x *exchange, resp *http.Response) {
	a.x, a.resp = x, resp
	a.meter.Start(resp.Header)
	if x.found.generates && !x.found.stateless {
		a.meter.WantID()
	}
}

// putBack leaves the body whole for the caller, with nothing more to be learnt from it.
func (a *answer) putBack() {
	a.resp.Body = &previewedBody{start: a.peeked, buffer: a.buffer, ReadCloser: a.resp.Body}
}

// peek reads the start of a plain answer to inference, where a refusal may be hiding,
// and reports whether that was all of it. It holds back no byte that a caller could
// use: it stops at the end of a document, or at filler that keeps a connection alive.
func (a *answer) peek() (ended bool, err error) {
	size := a.resp.ContentLength
	if size <= 0 {
		size = peekBytes
	}
	if size > peekBytes || !a.x.inference() || !a.meter.Plain() || strings.HasSuffix(a.x.req.URL.Path, ":streamGenerateContent") {
		return false, nil
	}
	a.buffer = peekBuffers.Get().(*peekBuffer)
	a.peeked = a.buffer[:0]
	for {
		room := a.peeked[len(a.peeked):size]
		n, err := a.resp.Body.Read(room)
		a.peeked = a.peeked[:len(a.peeked)+n]
		a.meter.Write(room[:n])
		switch {
		case err == io.EOF, err == nil && n == len(room) && size == a.resp.ContentLength:
			return true, nil
		case err != nil:
			return false, err
		case n == len(room), n > 0 && !a.meter.Midway():
			return false, nil
		}
	}
}

// refusal returns the error that peek has found in place of an answer.
func (a *answer) refusal(ended bool) (wire.ErrorBody, bool) {
	if len(a.peeked) == 0 {
		return wire.ErrorBody{}, false
	}
	if fault, failed := a.meter.Fault(); failed || !ended && a.meter.Midway() {
		return fault, failed
	}
	if a.meter.SawText() && !a.meter.Cut() {
		return wire.ErrorBody{}, false
	}
	plain := wire.PlainError(a.resp.Header, a.peeked)
	if a.meter.Usage() != (wire.Usage{}) && !wire.MayLackResults(plain) {
		return wire.ErrorBody{}, false
	}
	defect := wire.ReadAnswer(a.x.req.URL.Path, a.x.plainRequest(), plain).Defect
	if defect == wire.Empty || defect == wire.Blank {
		// A gateway may refuse in a shape of its own.
		if fault := wire.ParseError(plain); a.x.judge(a.resp, headers.Report{}, fault).Kind != KindUnknown {
			return fault, true
		}
	}
	// A model that chose to say nothing has ended its turn, which is for the caller to judge.
	return wire.ErrorBody{Defect: defect}, defect == wire.Empty || a.meter.Cut()
}

// outcome says what the body has shown of the call's cost, and the id under which its
// usage may be fetched later, if there is one.
func (a *answer) outcome(complete bool) (o dispatch.Outcome, pending string) {
	o = dispatch.Outcome{Usage: a.x.usageIn(&a.meter), Complete: complete}
	switch {
	case o.Usage.OutputKnown:
		o.Complete = complete || !a.meter.Streams()
	case a.meter.ID() != "" && o.Usage.Output == 0:
		o.Complete, o.Unread, pending = false, true, a.meter.ID()
	case !a.meter.Legible():
		o.Complete, o.Unread = false, true
	case o.Usage.Output == 0: // in a shape that we do not know, which is no sign of a short answer
		o.Complete = false
	}
	return o, pending
}
