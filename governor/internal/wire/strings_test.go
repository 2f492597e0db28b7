package wire

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestStringsAreMeasuredAsADecoderReadsThem(t *testing.T) {
	// The last four are one bit away from a backslash or a quote.
	pieces := []string{`\n`, `\"`, `\\`, `\t`, `\u003c`, `\u00e9`, `\u65e5`, `\ud83d\ude00`, "u", "a", "word ", strings.Repeat("long ", 30), "ܐ", "¢", "]", "#"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		var inside strings.Builder
		some := random.Perm(len(pieces))[:1+random.IntN(5)]
		for range random.IntN(200) {
			inside.WriteString(pieces[some[random.IntN(len(some))]])
		}
		var want string
		if err := json.Unmarshal([]byte(`"`+inside.String()+`"`), &want); err != nil {
			t.Fatal(err)
		}
		after := []string{"", `"`, `","next":"\\\n"}  and more`}[random.IntN(3)]
		if end, saved := measureString([]byte(inside.String() + after)); end != inside.Len() || end-saved != len(want) {
			t.Fatalf("%s%s: ends at %d with a size of %d, want %d and %d", &inside, after, end, end-saved, inside.Len(), len(want))
		}
	}
}
