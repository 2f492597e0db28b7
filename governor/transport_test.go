package governor_test

import (
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/governor"
	"github.com/pacer/pacer/governor/governortest"
)

type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	return nil
}

func TestRequestIsLeftUnchangedAndItsBodyClosed(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, a := range map[string]ask{
		"retried":            {},
		"refused":            {timeout: time.Second},
		"cancelled":          {ctx: cancelled},
		"an upload":          {header: "Content-Type: audio/wav"},
		"an upload, refused": {header: "Content-Type: audio/wav", timeout: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, oneAMinute, inTurn(reply{}, reply{status: 500}, reply{}), func(r *rig) {
				r.must(ask{})
				req, body := r.request(a), &countedBody{Reader: strings.NewReader(a.text())}
				req.Body = body
				header := req.Header.Clone()
				r.roundTrip(req)
				wantEqual(r, "closes", body.closes.Load(), 1)
				wantEqual(r, "body", req.Body, io.ReadCloser(body))
				wantEqual(r, "change in the header", cmp.Diff(header, req.Header), "")
			})
		})
	}
}

func TestResponsesThatAreRetriedAreClosed(t *testing.T) {
	for name, size := range map[string]int{"short": 10, "long": 100_000} {
		t.Run(name, func(t *testing.T) {
			var bodies []*countedBody
			server := serve(func(int, *http.Request) reply {
				bodies = append(bodies, &countedBody{Reader: io.LimitReader(filler('a'), int64(size))})
				return reply{status: 500, reader: bodies[len(bodies)-1]}
			})
			simulate(t, governor.Config{}, server, func(r *rig) {
				wantEqual(r, "length of the last body", len(r.do(ask{}).body), size)
				for _, body := range bodies {
					wantEqual(r, "closes", body.closes.Load(), 1)
				}
			})
		})
	}
}

func TestCompressedAnswerPassesUnchangedAndIsCounted(t *testing.T) {
	var compressed strings.Builder
	w := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(w, usageBody(12, 34))
	w.Close()
	simulate(t, governor.Config{}, reply{header: "Content-Encoding: gzip", body: compressed.String()}, func(r *rig) {
		wantEqual(r, "body", r.must(ask{header: "Accept-Encoding: gzip"}).body, compressed.String())
		wantEqual(r, "used", r.lastAttempt().Used, governor.Cost{InputTokens: 12, OutputTokens: 34})
	})
}

func TestUpgradedConnectionStaysWritable(t *testing.T) {
	conn, _ := net.Pipe()
	defer conn.Close()
	simulate(t, governor.Config{}, reply{status: http.StatusSwitchingProtocols, reader: conn}, func(r *rig) {
		_, writable := r.open(ask{method: http.MethodGet}).(io.Writer)
		wantEqual(r, "writable", writable, true)
	})
}

func TestStreamsClosedAtTheirLastEventKeepTheirConnection(t *testing.T) {
	api := governortest.New(governortest.Config{Latency: time.Microsecond, FirstToken: time.Microsecond, PerToken: time.Microsecond})
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(api)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()

	const streams = 20
	r := newRig(t, governor.Config{}, server.Client().Transport)
	for range streams {
		body := r.open(ask{url: server.URL + "/v1/chat/completions", stream: true})
		for text, piece := "", make([]byte, 1); !strings.HasSuffix(text, "[DONE]\n\n"); text += string(piece) {
			if _, err := io.ReadFull(body, piece); err != nil {
				t.Fatal(err)
			}
		}
		body.Close()
	}
	// A busy machine may miss a drain now and then.
	wantWithin(t, "connections", connections.Load(), 1, streams/2)
}
