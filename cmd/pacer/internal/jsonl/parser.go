package jsonl

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
)

// MaxDepth is how deeply arrays and objects may nest.
const MaxDepth = 256

var (
	// ErrEncoding reports text that is not UTF-8.
	ErrEncoding = errors.New("the text is not UTF-8")
	// ErrUnfinished reports text that is sound as far as it goes.
	ErrUnfinished = errors.New("not JSON: it ends")
)

// Parser checks JSON and rewrites it on one line. The zero Parser is ready. What
// a method returns is valid until the next call.
type Parser struct {
	src       []byte
	pos       int
	canonical bool

	out     []byte
	scratch []byte
	members []member // of all the objects that are open
}

// member locates `"key":value` in the output.
type member struct{ start, keyEnd, end int }

// Compact returns src without white space between its tokens.
func (p *Parser) Compact(src []byte) ([]byte, error) { return p.parse(src, false, MaxDepth) }

// Check reports whether src is JSON, allowing for an envelope of a few levels
// around values of the greatest depth.
func (p *Parser) Check(src []byte) error {
	_, err := p.parse(src, false, MaxDepth+4)
	return err
}

// Canonical returns one spelling for all the ways to write src: compact, with
// keys sorted, only the necessary escapes and the shortest numbers.
//
// The members of an object named "properties" keep their order. In a JSON schema
// it is the order in which a model writes its answer, so it changes the request.
func (p *Parser) Canonical(src []byte) ([]byte, error) { return p.parse(src, true, MaxDepth) }

// View gives access to checked JSON without copying it. The strings in the
// result share text's memory: clone those that must outlive it.
func View(text []byte) gjson.Result {
	return gjson.Parse(unsafe.String(unsafe.SliceData(text), len(text)))
}

// Bytes returns the text of v without copying it. It must not be changed.
func Bytes(v gjson.Result) []byte { return unsafe.Slice(unsafe.StringData(v.Raw), len(v.Raw)) }

func (p *Parser) parse(src []byte, canonical bool, depth int) ([]byte, error) {
	if !utf8.Valid(src) {
		return nil, ErrEncoding
	}
	p.src, p.pos, p.canonical = src, 0, canonical
	p.out, p.members = slices.Grow(p.out[:0], len(src)), p.members[:0]
	if err := p.value(depth, false); err != nil {
		return nil, err
	}
	switch p.peek(); {
	case p.pos == len(src):
		return p.out, nil
	case src[p.pos-1] == '\r':
		return nil, errors.New("lines end in a lone carriage return; save the file with LF or CRLF")
	case src[p.pos-1] == '}' && src[p.pos] == ',':
		return nil, errors.New("a comma follows the object; only a line break may")
	case src[p.pos] == '{':
		return nil, errors.New("a second object follows on the same line")
	}
	return nil, p.expected("the end of the line")
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *Parser) peek() byte {
	for ; p.pos < len(p.src); p.pos++ {
		if c := p.src[p.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// accept copies the next token if it is c.
func (p *Parser) accept(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.pos++
	p.out = append(p.out, c)
	return true
}

// expected names a place and never quotes the text, which may be a prompt.
func (p *Parser) expected(what string) error {
	if p.pos >= len(p.src) {
		return fmt.Errorf("%w where %s should follow", ErrUnfinished, what)
	}
	return fmt.Errorf("not JSON: expected %s at column %d", what, utf8.RuneCount(p.src[:p.pos])+1)
}

func (p *Parser) value(depth int, keepOrder bool) error {
	switch c := p.peek(); {
	case c == '"':
		return p.text()
	case (c == '{' || c == '[') && depth == 0:
		return fmt.Errorf("JSON nested more than %d levels deep", MaxDepth)
	case p.accept('{'):
		return p.object(depth-1, keepOrder)
	case p.accept('['):
		return p.array(depth - 1)
	case c == '-' || '0' <= c && c <= '9':
		return p.number()
	}
	for _, word := range [...]string{"null", "true", "false"} {
		if bytes.HasPrefix(p.src[p.pos:], []byte(word)) {
			p.pos += len(word)
			p.out = append(p.out, word...)
			return nil
		}
	}
	if rest := p.src[p.pos:]; bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")) {
		return p.expected("a value other than NaN or Infinity") // as Python writes a missing cell
	}
	return p.expected("a value")
}

func (p *Parser) array(depth int) error {
	for first := true; !p.accept(']'); first = false {
		if !first && !p.accept(',') {
			return p.expected("',' or ']'")
		}
		if err := p.value(depth, false); err != nil {
			return err
		}
	}
	return nil
}

func (p *Parser) object(depth int, keepOrder bool) error {
	base := len(p.members)
	for first := true; !p.accept('}'); first = false {
		if !first && !p.accept(',') {
			return p.expected("',' or '}'")
		}
		m := member{start: len(p.out)}
		if p.peek() != '"' {
			return p.expected("a key in double quotes")
		}
		if err := p.text(); err != nil {
			return err
		}
		m.keyEnd = len(p.out) - 1
		if !p.accept(':') {
			return p.expected("':'")
		}
		if err := p.value(depth, string(p.key(m)) == "properties"); err != nil {
			return err
		}
		if m.end = len(p.out); p.canonical && !keepOrder {
			p.members = append(p.members, m)
		}
	}
	p.sort(p.members[base:])
	p.members = p.members[:base]
	return nil
}

func (p *Parser) key(m member) []byte { return p.out[m.start+1 : m.keyEnd] }

// sort reorders the output of one object's members by key.
func (p *Parser) sort(members []member) {
	byKey := func(a, b member) int { return bytes.Compare(p.key(a), p.key(b)) }
	if slices.IsSortedFunc(members, byKey) {
		return
	}
	start := members[0].start
	slices.SortStableFunc(members, byKey)
	p.scratch = p.scratch[:0]
	for _, m := range members {
		p.scratch = append(append(p.scratch, p.out[m.start:m.end]...), ',')
	}
	copy(p.out[start:], p.scratch[:len(p.scratch)-1])
}

func (p *Parser) number() error {
	start := p.pos
	p.skip("-")
	ok := p.skip("0") || p.digits()
	integerEnd := p.pos
	if ok && p.skip(".") {
		ok = p.digits()
	}
	if ok && p.skip("eE") {
		p.skip("+-")
		ok = p.digits()
	}
	if !ok {
		return p.expected("a digit")
	}
	if literal := p.src[start:p.pos]; p.canonical && p.pos > integerEnd {
		p.out = appendShortest(p.out, literal)
	} else {
		p.out = append(p.out, literal...) // integers stay exact at any size
	}
	return nil
}

func appendShortest(dst, literal []byte) []byte {
	f, err := strconv.ParseFloat(string(literal), 64)
	switch {
	case err != nil:
		return append(dst, literal...)
	case f == math.Trunc(f) && math.Abs(f) < 1e21:
		return strconv.AppendFloat(dst, f, 'f', -1, 64)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 64)
}

// skip passes one byte if it is the first or the last of either.
func (p *Parser) skip(either string) bool {
	found := p.pos < len(p.src) && (p.src[p.pos] == either[0] || p.src[p.pos] == either[len(either)-1])
	if found {
		p.pos++
	}
	return found
}

func (p *Parser) digits() bool {
	start := p.pos
	for p.pos < len(p.src) && p.src[p.pos]-'0' <= 9 {
		p.pos++
	}
	return p.pos > start
}
