package jsonl

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

var spellings = []struct{ in, canonical string }{
	{"{ \"b\" : [ 1 , true ] ,\r\n\t\"a\" : null }", `{"a":null,"b":[1,true]}`},
	{`{"z":{"y":1,"x":{"b":1,"a":2}},"a b":0,"a":0}`, `{"a":0,"a b":0,"z":{"x":{"a":2,"b":1},"y":1}}`},
	{`"\u65e5\u672C \ud83d\ude00 \/ \u0022 \u000a \u001F \\u0041"`, `"日本 😀 / \" \n \u001f \\u0041"`},
	{`"\uD83D alone"`, `"\ud83d alone"`},
	{`[1.0,0.70,1e3,1E-5,0.00001,12345678901234567890123,1e999]`, `[1,0.7,1000,1e-05,1e-05,12345678901234567890123,1e999]`},
	{`{"type":"object","properties":{"why":{"b":1,"a":1},"answer":{}}}`, `{"properties":{"why":{"a":1,"b":1},"answer":{}},"type":"object"}`},
}

func TestCanonical(t *testing.T) {
	var p Parser
	for _, s := range spellings {
		if got, err := p.Canonical([]byte(s.in)); err != nil || string(got) != s.canonical {
			t.Errorf("Canonical(%s) = %s, %v; want %s", s.in, got, err, s.canonical)
		}
	}
}

func TestErrorsNameAPlaceAndNoText(t *testing.T) {
	for in, want := range map[string]string{
		`{"a":"secret`:   `not JSON: it ends where a closing '"' should follow`,
		`{"日本":secret}`:  "not JSON: expected a value at column 7",
		`{'secret':1}`:   "not JSON: expected a key in double quotes at column 2",
		"{}\r{}":         "lines end in a lone carriage return; save the file with LF or CRLF",
		`[NaN]`:          "not JSON: expected a value other than NaN or Infinity at column 2",
		`{"a":1},`:       "a comma follows the object; only a line break may",
		`{}{}`:           "a second object follows on the same line",
		`{}\n{}`:         "not JSON: expected the end of the line at column 3",
		"\"\x93\xfa\"":   "the text is not UTF-8",
		"\"a\tb\"":       "not JSON: expected an escape in place of the control character at column 3",
		`{"a":"C:\dir"}`: "not JSON: expected a valid escape at column 9",
	} {
		if _, err := new(Parser).Compact([]byte(in)); err == nil || err.Error() != want {
			t.Errorf("Compact(%q) fails with %v, want %q", in, err, want)
		}
	}
}

func TestDepthLimit(t *testing.T) {
	for depth, ok := range map[int]bool{MaxDepth: true, MaxDepth + 1: false, 1 << 20: false} {
		_, err := new(Parser).Canonical([]byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)))
		if (err == nil) != ok {
			t.Errorf("depth %d: error %v", depth, err)
		}
	}
}

// FuzzParser holds the parser to encoding/json's verdicts and values.
func FuzzParser(f *testing.F) {
	for _, s := range spellings {
		f.Add([]byte(s.in))
	}
	for _, bad := range []string{"", "01", "-", "1.", "1e+", "[1,]", `{"a":1,}`, `{"a"}`, `"\u12"`, "nul", "1\x00", "\"12345678\x1f!#\""} {
		f.Add([]byte(bad))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if bytes.Count(in, []byte("["))+bytes.Count(in, []byte("{")) > MaxDepth {
			return
		}
		compact, err := new(Parser).Compact(in)
		if valid := json.Valid(in) && utf8.Valid(in); valid != (err == nil) {
			t.Fatalf("valid is %v, but the error is %v", valid, err)
		} else if !valid {
			return
		}
		var want bytes.Buffer
		if _ = json.Compact(&want, in); !bytes.Equal(compact, want.Bytes()) {
			t.Fatalf("Compact = %s, want %s", compact, &want)
		}
		canonical, _ := new(Parser).Canonical(in)
		if again, err := new(Parser).Canonical(canonical); err != nil || !bytes.Equal(again, canonical) {
			t.Fatalf("%s is not stable: %s, %v", canonical, again, err)
		}
		var before, after any
		if json.Unmarshal(in, &before) == nil {
			if _ = json.Unmarshal(canonical, &after); !cmp.Equal(before, after) {
				t.Fatalf("%s has another value", canonical)
			}
		}
	})
}
