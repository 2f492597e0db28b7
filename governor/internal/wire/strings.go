package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// A prompt is nearly all strings, so those are read eight bytes at a time, as one word.
const (
	ones  = 0x0101010101010101
	lows  = ones * 0x7f
	highs = ones * 0x80
)

// measureString returns where the JSON string that p is the inside of ends, and by how
// many bytes its escapes are longer than their text.
func measureString(p []byte) (end, saved int) {
	const closeBy = 100 // bytes; among escapes that are further apart, a search for each is quicker
	for i, dense := 0, false; i < len(p); {
		switch {
		case p[i] == '"':
			return i, saved
		case p[i] == '\\' && i+6 <= len(p) && p[i+1] == 'u':
			i, saved = i+6, saved+6-escapedSize(p[i+2], p[i+3], p[i+4])
		case p[i] == '\\':
			i, saved = i+2, saved+min(1, len(p)-i-1)
		case dense && i+8 <= len(p):
			n, escapes := simpleRun(p[i:min(i+longestRun, len(p))])
			i, saved, dense = i+n, saved+escapes, escapes*closeBy >= n
		default:
			n := plainRun(p[i:])
			i, dense = i+n, n < closeBy
		}
	}
	return len(p), saved
}

// longestRun keeps a count of its bytes within one byte.
const longestRun = 248

// simpleRun returns the length of a start of p that lies within its string and whose only
// escapes are like \n and \", and their number. It does not branch on those.
func simpleRun(p []byte) (n, escapes int) {
	var before, counts uint64 // the backslashes of the last word, and how many each place has had
	for ; n <= len(p)-8; n += 8 {
		word := binary.LittleEndian.Uint64(p[n : n+8])
		slashes := marks(word, '\\')
		escaped := slashes<<8 | before>>56
		if stops := marks(word, '"')&^escaped | (marks(word, 'u')|slashes)&escaped; stops != 0 {
			stop := bits.TrailingZeros64(stops)
			open := int(escaped >> stop & 1) // it stops within an escape
			return n + stop/8 - open, sumBytes(counts+slashes&(1<<stop-1)>>7) - open
		}
		before, counts = slashes, counts+slashes>>7
	}
	open := int(before >> 63)
	return n - open, sumBytes(counts) - open
}

// marks sets the high bit of each of eight bytes that is the given ASCII character.
func marks(word uint64, b byte) uint64 { return highs &^ ((word&lows ^ ones*uint64(b)) + lows | word) }

func sumBytes(word uint64) int { return int(word * ones >> 56) }

// escapedSize is the UTF-8 size of a \uXXXX escape, given its first three digits.
func escapedSize(a, b, c byte) int {
	switch {
	case a == '0' && b == '0' && c < '8':
		return 1
	case a == '0' && b < '8', a|0x20 == 'd' && b >= '8': // the latter is half of a four-byte pair
		return 2
	}
	return 3
}

// plainRun returns the length of the start of p that has no quote or backslash.
func plainRun(p []byte) int {
	// Keys and short lines end before a call to IndexByte would pay for itself.
	i := 0
	for ; i < 32 && i+8 <= len(p); i += 8 {
		word := binary.LittleEndian.Uint64(p[i:])
		if found := marks(word, '"') | marks(word, '\\'); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	// Searching in growing blocks keeps a string full of escapes linear.
	for size := 256; i < len(p); size *= 4 {
		block := p[i:min(i+size, len(p))]
		quote := bytes.IndexByte(block, '"')
		if quote >= 0 {
			block = block[:quote]
		}
		if slash := bytes.IndexByte(block, '\\'); slash >= 0 {
			return i + slash
		}
		if i += len(block); quote >= 0 {
			break
		}
	}
	return i
}
