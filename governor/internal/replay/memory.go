package replay

import (
	"bytes"
	"io"
	"reflect"
)

// immutableBody promises that its bytes never change, even after Close, so they need
// no copy. A Bytes method does not: Close may hand the buffer to another request.
type immutableBody interface{ ImmutableBytes() []byte }

// nopCloser is the type of a body that [net/http.NewRequest] makes from bytes.
var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// borrow points memory at the unread bytes of such a body, and leaves it alone for any other.
// Its Close tells nobody anything, so the caller cannot reuse them before RoundTrip returns.
func borrow(memory *[]byte, body io.ReadCloser) {
	if reflect.TypeOf(body) != nopCloser {
		return
	}
	switch inner := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Buffer:
		*memory = inner.Bytes()
	case *bytes.Reader:
		reader := *inner
		_, _ = reader.WriteTo((*lastWrite)(memory)) // it hands over its own slice, and cannot fail
	}
}

type lastWrite []byte

func (w *lastWrite) Write(p []byte) (int, error) {
	*w = p
	return len(p), nil
}
