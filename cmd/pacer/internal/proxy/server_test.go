package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func (r *rig) drain(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.server.Drain(ctx) }()
	synctest.Wait()
	return done
}

func TestDrainFinishesSentAndQueuedCalls(t *testing.T) {
	setup{governor: onePerMinute, upstream: func(w http.ResponseWriter, r *http.Request) {
		echo(w, r)
		time.Sleep(5 * time.Minute)
	}}.run(t, func(r *rig) {
		sent, queued := r.send(post("sent")), r.send(post("queued"))
		r.wantLoad(1, 1)
		done := r.drain(r.Context())
		if _, err := r.front.dial(); err == nil {
			r.Error("a new connection was accepted")
		}
		sent.wantOK("sent")
		if len(done) > 0 {
			r.Error("Drain returned with a call in flight")
		}
		queued.wantOK("queued")
		if err := <-done; err != nil {
			r.Error(err)
		}
	})
}

func TestDrainGivesWebSocketsAGracePeriod(t *testing.T) {
	setup{upstream: echoSocket}.run(t, func(r *rig) {
		c, start := r.openSocket(""), time.Now()
		done := r.drain(r.Context())
		time.Sleep(tunnelGrace - time.Second)
		wantRead(r.T, c.send("still here").in, "still here")
		if err := <-done; err != nil {
			r.Error(err)
		}
		r.wantElapsed(start, tunnelGrace)
	})
}

func TestDrainCanBeCutShort(t *testing.T) {
	setup{upstream: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }}.run(t, func(r *rig) {
		c := r.send(head("GET", "/"))
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		if err := <-r.drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("Drain returned %v", err)
		}
		if text, _ := io.ReadAll(c.in); len(text) > 0 {
			r.Errorf("the cut call was answered with %q", text)
		}
		r.wantLoad(0, 0)
	})
}
