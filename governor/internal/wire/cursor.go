package wire

import (
	"strconv"
)

// maxCount caps the numbers that are read from a body.
const maxCount = 1e12

// cursor walks a JSON document once, without copying or validating it. Every
// method stops at the end of the data, so a broken document is merely short.
//
// A general parser takes several times as long, because it looks at each byte
// of each string, and a prompt is nearly all strings.
type cursor struct {
	data []byte
	pos  int
}

// peek moves to the next token and returns its first byte, or 0 at the end.
// Commas and colons carry nothing that the walk needs.
func (c *cursor) peek() byte {
	for ; c.pos < len(c.data); c.pos++ {
		if b := c.data[c.pos]; b > ' ' && b != ',' && b != ':' {
			return b
		}
	}
	return 0
}

// enter steps into an object or an array. It skips any other value.
func (c *cursor) enter(bracket byte) bool {
	if c.peek() != bracket {
		c.skip()
		return false
	}
	c.pos++
	return true
}

// more reports whether the current object or array goes on, and leaves it if not.
func (c *cursor) more() bool {
	switch c.peek() {
	case 0:
		return false
	case '}', ']':
		c.pos++
		return false
	}
	return true
}

// text reads a string. It returns the bytes between the quotes and the size of
// the text that they stand for. It skips any other value.
func (c *cursor) text() (raw []byte, size int) {
	if c.peek() != '"' {
		c.skip()
		return nil, 0
	}
	c.pos++
	rest := c.data[c.pos:]
	end, saved := plainRun(rest), 0
	if end == len(rest) || rest[end] != '"' {
		more, escapes := measureString(rest[end:])
		end, saved = end+more, escapes
	}
	c.pos += min(end+1, len(rest))
	return rest[:end], end - saved
}

// word reads a string that is to be compared, such as a key.
func (c *cursor) word() []byte {
	raw, _ := c.text()
	return raw
}

// skip passes over one value of any depth and returns its bytes.
func (c *cursor) skip() []byte {
	c.peek()
	start := c.pos
	for depth := 0; ; {
		switch c.peek() {
		case 0:
			return c.data[start:]
		case '"':
			c.text()
		case '{', '[':
			c.pos++
			depth++
		case '}', ']':
			if depth == 0 {
				return nil
			}
			c.pos++
			depth--
		default:
			for c.pos++; c.pos < len(c.data) && !endsScalar(c.data[c.pos]); {
				c.pos++
			}
		}
		if depth == 0 {
			return c.data[start:c.pos]
		}
	}
}

func endsScalar(b byte) bool { return b <= ' ' || b == ',' || b == '}' || b == ']' }

// count reads a number, and returns 0 for anything that is not a sane count.
func (c *cursor) count() float64 {
	raw := c.skip()
	if len(raw) == 0 || len(raw) > 24 || raw[0] < '0' || raw[0] > '9' {
		return 0
	}
	if n, err := strconv.Atoi(string(raw)); err == nil && int64(n) <= maxCount { // much the quicker
		return float64(n)
	}
	n, err := strconv.ParseFloat(string(raw), 64)
	if err != nil || n > maxCount {
		return 0
	}
	return n
}

// isSet skips a value and reports whether it turns an option on.
func (c *cursor) isSet() bool {
	switch string(c.skip()) {
	case "", "null", "false", `""`, "[]":
		return false
	}
	return true
}
