package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// A prompt is nearly all strings, so those are read eight bytes at a time, as one word.
const (
	ones  = 0x0101010101010101
	highs = ones * 0x80
)

// measureString returns where the JSON string that p is the inside of ends, and by how
// many bytes its escapes are longer than their text.
func measureString(p []byte) (end, saved int) {
	const (
		closeBy    = 64   // bytes; among escapes that are further apart, a search for each is quicker
		longestRun = 1024 // bytes, after which that is judged again
	)
	// near counts the simple escapes in a row that came close together.
	for i, near := 0, 0; i < len(p); {
		switch {
		case p[i] == '"':
			return i, saved
		case p[i] == '\\' && i+6 <= len(p) && p[i+1] == 'u':
			i, saved, near = i+6, saved+6-escapedSize(p[i+2], p[i+3], p[i+4]), 0
		case p[i] == '\\':
			i, saved, near = i+2, saved+min(1, len(p)-i-1), near+1
		case near > 1:
			n := simpleRun(p[i:min(i+longestRun, len(p))])
			escapes := bytes.Count(p[i:i+n], []byte{'\\'})
			if i, saved = i+n, saved+escapes; escapes*closeBy < n {
				near = 0
			}
		default:
			n := plainRun(p[i:])
			if i += n; n >= closeBy {
				near = 0
			}
		}
	}
	return len(p), saved
}

// simpleRun returns the length of a start of p that lies within its string, and whose only
// escapes are like \n and \". It does not branch on those. p begins with a plain byte.
func simpleRun(p []byte) (n int) {
	le := binary.LittleEndian
	for ; n < len(p)-32; n += 32 {
		b := (*[33]byte)(p[n : n+33])
		if (asciiStops(le.Uint64(b[:]), le.Uint64(b[1:]))|asciiStops(le.Uint64(b[8:]), le.Uint64(b[9:]))|
			asciiStops(le.Uint64(b[16:]), le.Uint64(b[17:]))|asciiStops(le.Uint64(b[24:]), le.Uint64(b[25:])))&highs != 0 {
			break
		}
	}
	for ; n < len(p)-32; n += 32 {
		b := (*[33]byte)(p[n : n+33])
		if (stops(le.Uint64(b[:]), le.Uint64(b[1:]))|stops(le.Uint64(b[8:]), le.Uint64(b[9:]))|
			stops(le.Uint64(b[16:]), le.Uint64(b[17:]))|stops(le.Uint64(b[24:]), le.Uint64(b[25:])))&highs != 0 {
			break
		}
	}
	for ; n < len(p)-8; n += 8 {
		if found := stops(le.Uint64(p[n:n+8]), le.Uint64(p[n+1:n+9])) & highs; found != 0 {
			n += bits.TrailingZeros64(found) / 8
			break
		}
	}
	if p[n] == '\\' {
		return n
	}
	return n + 1
}

// stops sets the high bit of each byte that ends a simple run: a bare quote, or an escaped u
// or backslash. before has the byte before each. A needless stop only costs time.
func stops(before, word uint64) uint64 {
	word ^= ones * '"' // of all that may be escaped, this leaves u and the backslash highest
	escaped, bare, rare := zeros(before^ones*'\\'), zeros(word), word+ones*(0x80-('u'^'"'))
	return bare ^ (bare^rare)&escaped // rare where escaped, and bare elsewhere
}

// asciiStops is a quicker stops, which also stops at text that is not ASCII.
func asciiStops(before, word uint64) uint64 {
	before, word = before^ones*'\\', word^ones*'"'
	escaped, bare, rare := before-ones, word-ones, word+ones*(0x80-('u'^'"'))
	return bare ^ (bare^rare)&escaped | before
}

// zeros sets the high bit of each byte that is 0, and of the 1s that directly follow it.
func zeros(word uint64) uint64 { return (word - ones) &^ word }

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
	for ; i < 32 && i < len(p)-7; i += 8 {
		word := binary.LittleEndian.Uint64(p[i : i+8])
		quotes, slashes := word^ones*'"', word^ones*'\\'
		if found := ((quotes - ones) | (slashes - ones)) & (highs &^ word); found != 0 { // zeros, of both at once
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
