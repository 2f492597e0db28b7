package wire

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"
)

const (
	// maxCompressed is how much of a compressed body is kept to be decoded at its end.
	// Usage that comes later than this is unknown.
	maxCompressed = 8 << 20
	// maxDecompressed is how much of a compressed body is decoded.
	maxDecompressed = 64 << 20
	// maxCompressedFault is the size up to which Fault decodes a compressed body.
	maxCompressedFault = 4 << 10
)

type format uint8

const (
	opaque format = iota
	jsonBody
	jsonLines
	eventStream
	framed
)

// Meter reads usage and errors from a response body as it passes. Its memory
// is bounded whatever the body. The zero Meter ignores what it is given until
// Start is called. It is not safe for concurrent use.
type Meter struct {
	format  format
	scanner scanner
	stated  Usage // in the header
	line    line
	frames  *frames
	stopped bool // an event has given a finish reason
	bare    bool // the event is JSON with no field name, as Gemini sends an error

	// A decompressor pulls, so feeding one as bytes pass would take a goroutine.
	encoding   string
	compressed []byte
	garbled    bool // nothing came of decoding it
	decoded    int  // the length of compressed when it was last decoded
}

// line is the state of the current line of an event stream.
type line struct {
	head    [24]byte // enough for the field's name and for the values that matter
	size    int
	isData  bool
	afterCR bool
}

// Start resets the Meter for a response with these headers.
func (m *Meter) Start(h http.Header) {
	*m = Meter{}
	switch mediaType := MediaType(h); {
	case mediaType == "text/event-stream":
		m.format = eventStream
	case mediaType == FramedType:
		m.format, m.frames = framed, new(frames)
	case strings.HasSuffix(mediaType, "ndjson"), strings.HasSuffix(mediaType, "stream+json"), strings.HasSuffix(mediaType, "jsonl"):
		m.format = jsonLines
	case strings.HasSuffix(mediaType, "json"):
		m.format = jsonBody
	}
	m.encoding = encodingOf(h)
	// Bedrock gives the usage of any model here, whatever the shape of its body.
	if input := h["X-Amzn-Bedrock-Input-Token-Count"]; len(input) > 0 {
		if output := h["X-Amzn-Bedrock-Output-Token-Count"]; len(output) > 0 {
			m.stated = Usage{Input: countIn(input[0]), Output: countIn(output[0]), InputKnown: true, OutputKnown: true}
		}
	}
}

func countIn(text string) float64 {
	n, _ := strconv.ParseUint(text, 10, 32) // junk counts as nothing
	return float64(n)
}

// WantID makes the Meter look for the id of the object that the body describes.
func (m *Meter) WantID() { m.scanner.wantID = true }

// ID returns that id as [ShortID] gives it, or "". Call it after Usage.
func (m *Meter) ID() string { return m.scanner.id }

// ShortID returns as much of an id as a Meter keeps.
func ShortID(id string) string { return id[:min(len(id), maxWord)] }

// Plain reports whether the body is labelled as one JSON document.
func (m *Meter) Plain() bool { return m.format == jsonBody }

// Streams reports whether the body is labelled as a stream.
func (m *Meter) Streams() bool { return m.format > jsonBody }

// Midway reports whether the body so far ends inside a JSON document. It decodes a
// compressed body from its start, so it is for short ones.
func (m *Meter) Midway() bool {
	m.decode()
	return m.scanner.depth > 0
}

// SawText reports whether the body has held any generated text.
func (m *Meter) SawText() bool { return m.scanner.sawText }

// Legible reports whether the body was in a format and an encoding that could be
// read. Call it after Usage.
func (m *Meter) Legible() bool { return m.format != opaque && !m.garbled }

// Write reads the next bytes of the body. It does not keep p.
func (m *Meter) Write(p []byte) {
	switch {
	case m.format == opaque:
	case m.encoding != "":
		m.compressed = append(m.compressed, p[:min(len(p), maxCompressed-len(m.compressed))]...)
	default:
		m.scan(p)
	}
}

// Finished reports whether the final event of a stream has passed. It stays
// false for bodies that have none, and for a compressed stream.
func (m *Meter) Finished() bool {
	return m.format == eventStream && m.encoding == "" && m.scanner.finished
}

// Cut reports whether a body that has ended did so before its answer was whole, as
// happens where closing the connection ends it. It is false for a compressed body.
func (m *Meter) Cut() bool {
	if m.encoding != "" {
		return false
	}
	return m.Plain() && m.scanner.depth > 0 || m.format == eventStream && !m.scanner.finished && !m.stopped
}

// Streamed estimates the output tokens that a stream has carried so far.
func (m *Meter) Streamed() int64 {
	if !m.Streams() {
		return 0
	}
	return int64(m.scanner.usage().Output)
}

// Usage returns what the body has shown. Call it once the body has ended or
// been abandoned.
func (m *Meter) Usage() Usage {
	m.decode()
	if u := m.scanner.usage(); u.OutputKnown || !m.stated.OutputKnown {
		return u
	}
	return m.stated
}

// Fault returns the error that a successful response carried, if any. In a
// large compressed body it is found only after Usage has been called.
func (m *Meter) Fault() (ErrorBody, bool) {
	if len(m.compressed) <= maxCompressedFault {
		m.decode()
	}
	if m.scanner.fault == nil {
		return ErrorBody{}, false
	}
	return *m.scanner.fault, true
}

func (m *Meter) decode() {
	if m.decoded == len(m.compressed) {
		return
	}
	m.decoded, m.scanner, m.line, m.bare = len(m.compressed), scanner{wantID: m.scanner.wantID}, line{}, false
	if m.frames != nil {
		m.frames = new(frames)
	}
	plain := decompress(m.encoding, m.compressed, maxDecompressed)
	buffer := make([]byte, 16<<10)
	for m.garbled = true; ; {
		n, err := plain.Read(buffer)
		m.scan(buffer[:n])
		m.garbled = m.garbled && n == 0
		if err != nil {
			return
		}
	}
}

func (m *Meter) scan(p []byte) {
	switch m.format {
	case jsonBody, jsonLines:
		m.scanner.write(p)
		return
	case framed:
		m.frames.write(p, func(doc []byte) bool {
			m.scanner.write(doc)
			m.scanner.endEvent()
			return true
		})
		return
	}
	m.stopped = m.stopped || bytes.Contains(p, []byte(`eason":"`)) || bytes.Contains(p, []byte(`eason": "`))
	for len(p) > 0 {
		part, rest, ended := bytes.Cut(p, []byte{'\n'})
		for {
			// A line may also end in CR or CRLF.
			head, tail, cut := bytes.Cut(part, []byte{'\r'})
			m.continueLine(head)
			if !cut {
				break
			}
			m.endLine()
			m.line.afterCR, part = true, tail
		}
		if ended && !m.line.afterCR {
			m.endLine()
		}
		m.line.afterCR = m.line.afterCR && !ended
		p = rest
	}
}

func (m *Meter) continueLine(p []byte) {
	if len(p) == 0 {
		return
	}
	l := &m.line
	before := l.size
	l.size, l.afterCR = l.size+len(p), false
	m.bare = m.bare || before == 0 && p[0] == '{' && m.scanner.depth == 0
	if m.bare {
		m.scanner.write(p)
		return
	}
	if before < len(l.head) {
		copy(l.head[before:], p)
		if value, ok := l.field("data:"); ok && !l.isData {
			l.isData = true
			p = p[min(l.size, len(l.head))-len(value)-before:]
		}
	}
	if l.isData {
		m.scanner.write(p)
	}
}

// field returns the start of the line's value, if the line has this field name.
func (l *line) field(name string) ([]byte, bool) {
	head := bytes.TrimPrefix(l.head[:min(l.size, len(l.head))], byteOrderMark)
	return bytes.CutPrefix(head, []byte(name))
}

func (m *Meter) endLine() {
	m.bare = m.bare && m.line.size > 0 && m.scanner.depth > 0
	if m.line.size == 0 {
		m.scanner.endEvent()
	} else if value, ok := m.line.field("data:"); ok {
		m.scanner.finished = m.scanner.finished || string(bytes.TrimSpace(value)) == "[DONE]"
	} else if value, ok := m.line.field("event:"); ok && string(bytes.TrimSpace(value)) == "error" {
		m.scanner.failed = true
	}
	m.line = line{}
}
