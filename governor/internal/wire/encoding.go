package wire

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// maxZstdWindow is the most that RFC 9659 lets a response ask for.
const maxZstdWindow = 8 << 20

// MediaType returns a body's Content-Type in lower case, without its parameters.
func MediaType(h http.Header) string {
	switch values := h["Content-Type"]; {
	case len(values) == 0:
		return ""
	case values[0] == "application/json": // as nearly always
		return values[0]
	default:
		media, _, _ := strings.Cut(values[0], ";")
		return strings.ToLower(strings.TrimSpace(media))
	}
}

// encodingOf returns a body's Content-Encoding in lower case, or "" for a plain body.
func encodingOf(h http.Header) string {
	if values := h["Content-Encoding"]; len(values) > 0 && !strings.EqualFold(values[0], "identity") {
		return strings.ToLower(values[0])
	}
	return ""
}

// decompress reads as much of a body as is sound, up to a limit. A body in an
// unknown encoding is empty.
func decompress(encoding string, body []byte, limit int64) io.Reader {
	var plain io.Reader
	var err error
	switch source := bytes.NewReader(body); encoding {
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(source)
	case "deflate":
		plain, err = zlib.NewReader(source)
	case "br":
		plain = brotli.NewReader(source)
	case "zstd": // with no concurrency it starts no goroutine, and needs no Close
		plain, err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	}
	if plain == nil || err != nil {
		return http.NoBody
	}
	return io.LimitReader(plain, limit)
}

func gunzip(body []byte, limit int64) io.Reader { return decompress("gzip", body, limit) }

// PlainError undoes the Content-Encoding of the start of an error's body.
func PlainError(h http.Header, body []byte) []byte {
	encoding := encodingOf(h)
	if encoding == "" {
		return body
	}
	plain, _ := io.ReadAll(decompress(encoding, body, MaxErrorBody)) // a damaged body still has its start
	return plain
}
