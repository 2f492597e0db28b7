package status

import (
	"context"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

// render returns the page's markup after a few seconds of the browser's virtual time.
func render(t *testing.T, url string) string {
	t.Helper()
	browser, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("needs chromium on the PATH")
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--virtual-time-budget=3500", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dom, err := exec.CommandContext(ctx, browser, append(args, url)...).Output()
	if err != nil {
		t.Fatalf("chromium: %v", err)
	}
	return string(dom)
}

func TestPageInBrowser(t *testing.T) {
	broken, paused := busyScope("broken"), busyScope("paused")
	broken.Breaker, broken.Limits = "open", nil
	paused.PausedUntil = time.Now().Add(2 * time.Hour)
	server := httptest.NewServer(handlerOf(false, busyScope(`<img src=x onerror="alert(1)">`), broken, paused))
	defer server.Close()

	dom := render(t, server.URL+Prefix)
	for _, want := range []string{
		">Live<",
		">51<", // waiting in all scopes
		"&lt;img src=x onerror=",
		"api.test · account 0123456789abcdef",
		"Waiting for: input tokens",
		`<figure class="binding">`,
		">1,234<",
		"left of 30K per min",
		`data-field="rate_limited" data-tone="bad">3<`,
		`data-field="canceled" data-tone="">4<`,
		"Breaker open",
		"Paused by the server for 2 h",
	} {
		if !strings.Contains(dom, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if strings.Contains(dom, "<img src=\"x\"") {
		t.Error("a model name became markup")
	}
	if lines := regexp.MustCompile(`class="line" points="([\d.]+,[\d.]+ ){2,}`).FindAllString(dom, -1); len(lines) != 5 {
		t.Errorf("%d charts have a line of several samples, want 3 queues and 2 limits", len(lines))
	}
	if t.Failed() {
		t.Log(dom)
	}
}
