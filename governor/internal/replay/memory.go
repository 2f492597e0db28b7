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

// memoryOf returns the unread bytes of such a body, or nil for any other. Its Close tells
// nobody anything, so the caller cannot reuse them before RoundTrip returns.
func memoryOf(body io.ReadCloser) []byte {
	if reflect.TypeOf(body) != nopCloser {
		return nil
	}
	switch inner := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Buffer:
		return inner.Bytes()
	case *bytes.Reader:
		var memory lastWrite
		reader := *inner
		_, _ = reader.WriteTo(&memory) // it hands over its own slice, and cannot fail
		return memory
	}
	return nil
}

type lastWrite []byte

func (w *lastWrite) Write(p []byte) (int, error) {
	*w = p
	return len(p), nil
}
