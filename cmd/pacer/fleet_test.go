//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/governor/redisstore/redistest"
)

// runFleet has eight processes run jobs with one declared limit, and returns when
// their calls arrived, for a length of time from the first.
func runFleet(t *testing.T, rpm int, length time.Duration) (arrivals []time.Duration) {
	var mu sync.Mutex
	var first time.Time
	done := make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	job := newRunFixture(t, rpm, func(http.ResponseWriter, *http.Request, int64) bool {
		mu.Lock()
		defer mu.Unlock()
		if first.IsZero() {
			first = time.Now()
		}
		if at := time.Since(first); at < length {
			arrivals = append(arrivals, at)
		} else {
			finish()
		}
		return false
	})

	url := redistest.Start(t).URL()
	for i := range 8 {
		job.out = filepath.Join(t.TempDir(), "out.jsonl")
		if limit := strconv.Itoa(rpm); i%2 == 0 {
			job.command("--rpm", limit, "--redis", url).start()
		} else {
			job.command("--rpm", limit).start(redisVariable + "=" + url)
		}
	}
	select {
	case <-done:
	case <-time.After(length + time.Minute):
		t.Fatal("the fleet stopped calling")
	}
	return arrivals
}

// busiest returns the most arrivals in any window.
func busiest(arrivals []time.Duration, window time.Duration) (most int) {
	for i, at := range arrivals {
		end, _ := slices.BinarySearch(arrivals, at+window)
		most = max(most, end-i)
	}
	return most
}

func TestEightProcessesShareADeclaredLimit(t *testing.T) {
	const rpm, perSecond = 1200, 20
	arrivals := runFleet(t, rpm, 4*time.Second)
	// A machine that is busy may deliver calls half a second late.
	if n := busiest(arrivals, 4*time.Second); n > 4*perSecond+perSecond/2 || n < perSecond {
		t.Errorf("%d calls arrived in 4s, want about %d", n, 4*perSecond)
	}
}

func TestEightProcessesUseAllOfADeclaredLimitAndNoMore(t *testing.T) {
	if os.Getenv("PACER_SLOW_TESTS") != "1" {
		t.Skip("takes 70s; set PACER_SLOW_TESTS=1")
	}
	const rpm, length = 1200, 70 * time.Second
	arrivals := runFleet(t, rpm, length)
	most, used := busiest(arrivals, time.Minute), float64(len(arrivals))/length.Minutes()/rpm
	t.Logf("the busiest minute held %d of %d calls; %.1f%% of the limit was used", most, rpm, 100*used)
	if most > rpm+1 || used < 0.97 {
		t.Error("want at most the limit and one call, and 97% of it used")
	}
}

func TestRedisFlagShowsNoPassword(t *testing.T) {
	dead := redistest.Start(t)
	dead.Kill()
	unreachable := "redis://:SECRET@" + dead.Addr
	proxy := []string{"proxy", "--listen", "127.0.0.1:0", "--upstream", namedUpstream(t, "api"), "--log-level", "debug"}
	for _, tc := range []struct {
		args      []string
		env, says string
		code      int
	}{
		{[]string{"run", "--help"}, unreachable, "--redis URL", 0},
		{[]string{"proxy", "--help"}, unreachable, redisVariable, 0},
		{proxy, unreachable, redisVariable + ": cannot use Redis at " + dead.Addr, 1},
		{slices.Concat(proxy, []string{"--redis", unreachable}), "", "--redis: cannot use Redis at " + dead.Addr, 1},
		{slices.Concat(proxy, []string{"--redis", ":SECRET@" + dead.Addr}), unreachable, "--redis: the Redis URL must look like", exitUsage},
		{slices.Concat(proxy, []string{"--redis="}), "", "--redis: the Redis URL must look like", exitUsage},
	} {
		p := newPacerProcess(t, tc.args...)
		var output strings.Builder
		for p.start(redisVariable + "=" + tc.env); p.output.Scan(); {
			fmt.Fprintln(&output, p.output.Text())
		}
		if text := output.String(); !strings.Contains(text, tc.says) || strings.Contains(text, "SECRET") {
			t.Errorf("pacer %q printed %q, want %q and no password", tc.args, text, tc.says)
		}
		p.wantExit(tc.code)
	}
}

func TestProxyOutlivesRedis(t *testing.T) {
	redis := redistest.Start(t)
	p, url := startProxyProcess(t, "--upstream", namedUpstream(t, "api"), "--rpm", "6000", "--redis", redis.URL())
	for range 2 {
		if got := fetchText(url+"/v1/models", "", ""); !strings.HasPrefix(got, "200 api") {
			t.Fatalf("got %q", got)
		}
		redis.Kill()
	}
	p.after("the shared store is down")
}
