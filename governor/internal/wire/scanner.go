package wire

import "bytes"

const (
	maxPlaces = 16 // nothing of interest is nested deeper
	maxWord   = 40 // bytes of a string that are kept
)

// scanner follows JSON documents that arrive in pieces. It keeps only its
// position, so its memory does not depend on the size of a body or a string.
type scanner struct {
	tally
	position
	finished bool
	wantID   bool
	id       string
	fault    *ErrorBody
	kept     []byte // the members of the document that may describe an error
}

// position is the scanner's state within one JSON document or stream event.
type position struct {
	depth   int
	places  [maxPlaces]place
	isArray [maxPlaces]bool
	next    place // of the coming value
	wantKey bool

	skipping bool // within a value that is of no interest, or is only being kept
	keeping  bool
	nesting  int // within that value

	inString   bool
	escape     [6]byte // the escape sequence being read
	escapeSize int
	size       int           // of the current string so far
	word       [maxWord]byte // its first bytes

	counter  counter
	number   int64 // more than maxCount is junk
	inNumber bool

	opening  bool // the usage being read opens a stream
	counted  bool // the document has a count that covers the output
	binary   bool // its delta is not text
	last     bool // it ends the stream
	failed   bool // its type or its event name says so
	hasError bool // it has an error member
}

func (s *scanner) write(p []byte) {
	for len(p) > 0 {
		var n int
		switch {
		case s.skipping:
			n = s.skipValue(p)
		case s.inString:
			n = s.readString(p)
		default:
			n = s.readTokens(p)
		}
		p = p[n:]
	}
}

// readTokens reads until it comes to a value to skip or a string that is not simple.
func (s *scanner) readTokens(p []byte) int {
	for i := 0; i < len(p); i++ {
		b := p[i]
		if b == ':' || s.next == atCount && s.readDigit(b) {
			continue
		}
		switch b {
		case '"':
			if !s.wantKey && s.next != elsewhere {
				return i + s.startString()
			}
			rest := p[i+1:]
			run := plainRun(rest)
			if run == len(rest) || rest[run] != '"' {
				return i + s.startString()
			}
			if i += run + 1; s.wantKey {
				s.setKey(rest[:run])
			}
		case '{', '[':
			if !s.open(b == '[') {
				return i
			}
		case '}', ']':
			s.close()
		case ',':
			s.expectMember()
		}
	}
	return len(p)
}

// readDigit reports whether b is part of a count. A sign or an exponent makes
// the count junk, and a fraction is dropped.
func (s *scanner) readDigit(b byte) bool {
	switch {
	case '0' <= b && b <= '9':
		s.number, s.inNumber = min(s.number*10+int64(b-'0'), maxCount+1), true
		return true
	case b == '-' || b|0x20 == 'e':
		s.next = elsewhere
	case s.inNumber:
		if s.number <= maxCount {
			s.counts[s.counter] = max(s.counts[s.counter], s.number)
			if s.counter >= outputCount && !s.opening {
				s.counted, s.outputFinal = true, true
			}
		}
		s.next = elsewhere
	}
	s.number, s.inNumber = 0, false
	return false
}

func (s *scanner) setKey(key []byte) {
	s.wantKey = false
	s.next = s.child(s.places[s.depth-1], key)
}

// open enters an object or an array, or reports that it is to be skipped.
func (s *scanner) open(array bool) bool {
	at := s.next
	switch {
	case s.depth == 0:
		at = atRoot
	case at == atDelta:
		at = inOutput
	case at == atError && !array:
		s.startKeeping(`"error":`)
		s.hasError = true
	case at == atBaseResp && !array:
		s.startKeeping(`"base_resp":`)
		s.hasError = true
	}
	if at == elsewhere || at >= atCount || s.depth == maxPlaces {
		s.skipping = true
		return false
	}
	s.places[s.depth], s.isArray[s.depth] = at, array
	s.depth++
	s.expectMember()
	return true
}

func (s *scanner) expectMember() {
	if s.depth > 0 {
		s.next, s.wantKey = s.places[s.depth-1], !s.isArray[s.depth-1]
	}
}

func (s *scanner) close() {
	if s.depth == 0 {
		return
	}
	s.depth--
	s.next, s.wantKey = elsewhere, false
	if s.places[s.depth] == atRoot && !s.isArray[s.depth] {
		s.conclude()
	}
}

// startString begins a string, and returns how much of its quote it took.
func (s *scanner) startString() int {
	if s.wantKey || s.next == atText || s.next == atDelta || s.next == atType || s.next == atID {
		s.inString, s.size = true, 0
		return 1
	}
	switch s.next {
	case atError:
		s.startKeeping(`"error":`)
		s.hasError = true
	case atErrorCode:
		s.startKeeping(`"code":`)
	case inMessage:
		s.startKeeping(`"message":`)
	}
	s.skipping = true
	return 0
}

// readString measures a string, and keeps its start in case it is a key or a type.
func (s *scanner) readString(p []byte) int {
	for i := 0; i < len(p); i++ {
		if s.escapeSize > 0 {
			s.readEscape(p[i])
			continue
		}
		run := plainRun(p[i:])
		if s.size < len(s.word) {
			copy(s.word[s.size:], p[i:i+run])
		}
		s.size += run
		if i += run; i == len(p) {
			break
		}
		if p[i] == '"' {
			s.endString()
			return i + 1
		}
		s.escapeSize = 1
	}
	return len(p)
}

func (s *scanner) readEscape(b byte) {
	s.escape[s.escapeSize] = b
	switch s.escapeSize++; {
	case s.escape[1] != 'u':
		s.size, s.escapeSize = s.size+1, 0
	case s.escapeSize == len(s.escape):
		s.size, s.escapeSize = s.size+escapedSize(s.escape[2], s.escape[3], s.escape[4]), 0
	}
}

func (s *scanner) endString() {
	s.inString = false
	word := s.word[:min(s.size, len(s.word))]
	switch {
	case s.wantKey:
		s.setKey(word)
	case s.next == atType:
		s.setType(word)
	case s.next == atID:
		s.id = string(word)
	case s.size > 0 && !s.binary:
		s.textBytes += s.size
		s.textPieces++
		s.sawText = true
	}
}

func (s *scanner) setType(name []byte) {
	switch string(name) {
	case "message_stop", "message-end", "response.completed", "response.incomplete", "interaction.completed":
		s.last = true
	case "error", "response.failed":
		s.failed = true
	default:
		s.binary = bytes.HasSuffix(name, []byte("audio.delta"))
	}
}

// skipValue passes over a string, an object or an array, from its first byte.
func (s *scanner) skipValue(p []byte) int {
	i, nesting, inString := 0, s.nesting, s.inString
	if s.escapeSize > 0 {
		i, s.escapeSize = 1, 0
	}
	for ; i < len(p) && s.skipping; i++ {
		if inString {
			if i += plainRun(p[i:]); i == len(p) {
				break
			}
		} else if !structural[p[i]] {
			continue
		}
		switch p[i] {
		case '\\':
			if i++; i == len(p) {
				s.escapeSize = 1
			}
		case '"':
			inString = !inString
		case '{', '[':
			nesting++
		default:
			nesting--
		}
		s.skipping = inString || nesting > 0
	}
	i = min(i, len(p))
	s.nesting, s.inString = nesting, inString
	if s.keeping {
		s.keep(p[:i])
		s.keeping = s.skipping
	}
	return i
}

var structural = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true}

func (s *scanner) startKeeping(key string) {
	s.keeping = true
	if len(s.kept) == 0 {
		s.keep([]byte("{"))
	} else {
		s.keep([]byte(","))
	}
	s.keep([]byte(key))
}

func (s *scanner) keep(p []byte) {
	s.kept = append(s.kept, p[:min(len(p), MaxErrorBody-len(s.kept))]...)
}

// conclude acts on a document that has been read, in whatever order its members came.
func (s *scanner) conclude() {
	if s.counted && s.reported().Output > 0 {
		s.textBytes, s.textPieces = 0, 0
	}
	if s.failed || s.hasError {
		s.noteFault()
	}
	s.finished = s.finished || s.last
	s.kept = s.kept[:0]
	s.opening, s.counted, s.binary, s.last, s.failed, s.hasError = false, false, false, false, false, false
}

// noteFault keeps the first error that says anything. Azure announces a
// failure in one event and gives its reason in the next.
func (s *scanner) noteFault() {
	if s.fault != nil && !s.fault.isBlank() {
		return
	}
	if len(s.kept) > 0 {
		s.kept = append(s.kept, '}')
	}
	if fault := ParseError(s.kept); s.failed || !fault.isBlank() {
		s.fault, s.finished = &fault, true
	}
}

// endEvent forgets whatever a broken or non-JSON event left half read.
func (s *scanner) endEvent() {
	if s.failed || s.hasError {
		s.conclude()
	}
	s.position, s.kept = position{}, s.kept[:0]
}
