package wire

import (
	"compress/gzip"
	"net/http"
	"runtime"
	"strings"
	"testing"
)

// within fails the test if work allocates more than limit bytes.
func within(t *testing.T, limit uint64, work func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	if got := after.TotalAlloc - before.TotalAlloc; got > limit {
		t.Errorf("allocated %d bytes, want at most %d", got, limit)
	}
}

func TestALongModelNameIsCut(t *testing.T) {
	for _, size := range []int{maxModel, maxModel + 1, 4 << 20} {
		name := strings.Repeat("m", size)
		for path, body := range map[string][]byte{
			chatPath:       []byte(`{"model":"` + name + `"}`),
			"/v1/messages": []byte(`{"model":"` + strings.Repeat(`\u006d`, size) + `"}`),
			"/v1beta/models/" + name + ":generateContent": nil,
		} {
			within(t, 64<<10, func() {
				if got := Inspect(http.MethodPost, path, body).Model; got != name[:maxModel] {
					t.Errorf("%.20s: a name of %d bytes became %d", path, size, len(got))
				}
			})
		}
	}
}

func TestContentNestedTooDeeplyCountsAsText(t *testing.T) {
	for depth, images := range map[int]float64{maxDepth: 1, maxDepth + 1: 0, 1 << 20: 0} {
		body := []byte(`{"prompt":` + strings.Repeat("[", depth) + `{"type":"image"}` + strings.Repeat("]", depth) + `,"model":"m"}`)
		within(t, 64<<10, func() {
			if got := Inspect(http.MethodPost, chatPath, body); got.Images != images || got.Input == 0 || got.Model != "m" {
				t.Errorf("at depth %d: %+v", depth, got)
			}
		})
	}
}

func TestOutputNestedTooDeeplyIsSkipped(t *testing.T) {
	// The document and the object that holds the text take a place each.
	for arrays, output := range map[int]float64{maxPlaces - 2: 1, maxPlaces - 1: 0, 1 << 20: 0} {
		body := []byte(`{"choices":` + strings.Repeat("[", arrays) + `{"text":"four"}` + strings.Repeat("]", arrays) + `,"usage":{"prompt_tokens":8}}`)
		within(t, 64<<10, func() {
			m := started(jsonType)
			m.Write(body)
			if got := m.Usage(); got.Output != output || got.Input != 8 {
				t.Errorf("in %d arrays: %+v", arrays, got)
			}
		})
	}
}

func TestOnlyTheStartOfAnErrorIsRead(t *testing.T) {
	const end = `"status":503`
	for size, status := range map[int]int{MaxErrorBody: 503, MaxErrorBody + 1: 0, 8 << 20: 0} {
		text := "{" + strings.Repeat(" ", size-1-len(end)) + end
		for _, body := range [][]byte{[]byte(text), []byte(gzipped(gzip.BestSpeed, text))} {
			within(t, 16*MaxErrorBody, func() {
				if got := ParseError(body).Status; got != status {
					t.Errorf("%d bytes, sent as %d: status %d", size, len(body), got)
				}
			})
		}
	}
}

func TestADeeplyNestedErrorKeepsItsCode(t *testing.T) {
	for _, open := range []string{"[", `{"error":`} {
		body := []byte(`{"error":{"code":"deep","details":` + strings.Repeat(open, MaxErrorBody))
		within(t, 16*MaxErrorBody, func() {
			if got := ParseError(body).Codes; len(got) != 1 || got[0] != "deep" {
				t.Errorf("nested %s: codes %q", open, got)
			}
		})
	}
}

func TestGzipPastItsBoundsLeavesUsageUnknown(t *testing.T) {
	// Members of a gzip stream are concatenated, which builds a large one cheaply.
	megabyte := strings.Repeat("x", 1<<20)
	open, end := gzipped(gzip.BestSpeed, `{"data":"`), gzipped(gzip.BestSpeed, `","usage":{"prompt_tokens":8}}`)
	for level, bound := range map[int]int{gzip.NoCompression: maxCompressed >> 20, gzip.BestSpeed: maxDecompressed >> 20} {
		filler := gzipped(level, megabyte)
		for size, want := range map[int]bool{bound - 1: true, bound: false, 2 * bound: false} {
			body := []byte(open + strings.Repeat(filler, size) + end)
			within(t, 3*maxCompressed, func() {
				var m Meter
				m.Start(http.Header{"Content-Type": {jsonType}, "Content-Encoding": {"gzip"}})
				m.Write(body)
				if got := m.Usage(); got.InputKnown != want || len(m.compressed) > maxCompressed {
					t.Errorf("%d MiB at level %d: %+v, keeping %d bytes", size, level, got, len(m.compressed))
				}
			})
		}
	}
}
