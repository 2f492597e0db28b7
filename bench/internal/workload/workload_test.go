package workload

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	header   = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
	azure    = header + "2024-01-02 03:04:05.2500000,600,7\n2024-01-02 03:04:06.7500000,900,8\n"
	mooncake = `{"timestamp":0,"input_length":600,"output_length":7}` + "\n" + `{"timestamp":1500,"input_length":900,"output_length":8}` + "\n"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	files := map[string]string{
		"other columns, out of order": "generatedtokens, id, Timestamp, ContextTokens\n8, b, 2024-01-02T03:04:06.5Z, 900.0\n,,,\n\"7\", a, 2024-01-02 03:04:05+00:00, 600",
	}
	for format, clean := range map[string]string{"CSV": azure, "JSONL": mooncake} {
		files[format] = clean
		files[format+" with a BOM and CRLF"] = "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")
		files[format+" with blank lines"] = "\n" + clean + " \n\n"
		files[format+" with no last newline"] = strings.TrimSpace(clean)
		files[format+" in UTF-16"], _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	}
	want := []Row{{Input: 600, Output: 7}, {Gap: 1500 * time.Millisecond, Input: 900, Output: 8}}
	for name, file := range files {
		got, err := parse([]byte(file))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for file, want := range map[string]string{
		"":                                  "no requests",
		header:                              "no requests",
		strings.ReplaceAll(azure, ",", ";"): "line 1: no TIMESTAMP column",
		azure + "2024-01-02 03:04:07,1":     "line 4: 2 fields, want 3",
		azure + "04:07.2,1,1":               `line 4: "04:07.2" is not a time`,
		azure + "2024-01-02 03:04:07,,1":    `line 4: "" is not a whole number`,
		azure + "2024-01-02 03:04:07,-1,1":  "line 4: token counts must be",
		mooncake + `{"timestamp":1,"inp`:    "line 3: want one JSON object",
		mooncake + `{"timestamp":1}`:        "line 3: want the fields",

		fmt.Sprintf("%s2024-01-02 03:04:07,%d,1", azure, MaxTokens+1): "line 4: token counts must be",
	} {
		if _, err := parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

func TestKnownBlocksAreCached(t *testing.T) {
	rows, err := parse([]byte(`{"timestamp":0,"input_length":1100,"output_length":1,"hash_ids":[1,2,3]}
		{"timestamp":0,"input_length":1100,"output_length":1,"hash_ids":[1,2,4]}`))
	if err != nil || rows[0].Cached != 0 || rows[1].Cached != 1024 {
		t.Errorf("got %+v, %v", rows, err)
	}
}

func TestGeneratedMeansAreNearTheTraces(t *testing.T) {
	paths := []string{"AzureLLMInferenceTrace_conv.csv", "AzureLLMInferenceTrace_code.csv", "conversation_trace.jsonl"}
	for i, generated := range Generated() {
		trace, err := Load(filepath.Join("../../../../shared/traces", paths[i]))
		if os.IsNotExist(err) {
			t.Skip("the public traces are not in ../shared/traces")
		} else if err != nil {
			t.Fatal(err)
		}
		input, output := generated.Mean()
		wantInput, wantOutput := trace.Mean()
		if math.Abs(input/wantInput-1) > 0.15 || math.Abs(output/wantOutput-1) > 0.15 {
			t.Errorf("%s: means %.0f and %.0f, want about %.0f and %.0f", generated.Name, input, output, wantInput, wantOutput)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(azure))
	f.Add([]byte(mooncake))
	f.Fuzz(func(t *testing.T, data []byte) {
		rows, _ := parse(data)
		for _, r := range rows {
			if r.Gap < 0 || r.Output < 0 || r.Cached < 0 || r.Cached > r.Input || r.Input > MaxTokens {
				t.Errorf("parsed %+v", r)
			}
		}
	})
}
