//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestMistypedCommandsExitWithTheUsageCode(t *testing.T) {
	for args, want := range map[string]string{
		"rn":                        "Did you mean",
		"version":                   "see 'pacer --help'",
		"demo now":                  "see 'pacer demo --help'",
		"run --rpm 1,000":           `"--rpm" flag: it takes a plain number`,
		"run --\x1b[2J":             "unknown flag: --?[2J",
		"exec --log-level= true":    "is not one of debug",
		"exec --log-level=7 true":   "is not one of debug",
		"run -out=results.jsonl in": "two dashes",
	} {
		p := newPacerProcess(t, strings.Fields(args)...).start()
		p.after(want)
		p.wantExit(exitUsage)
	}
}

// As when a script has --out $OUT --dry-run, and OUT is not set.
func TestRunSendsNothingWhenAFlagLacksItsValue(t *testing.T) {
	f := newRunFixture(t, 1, nil)
	f.run(exitUsage, "--out lacks its value", "--out", "--dry-run")
	f.run(exitUsage, "--endpoint lacks its value", "--endpoint", "--dry-run")
	f.run(exitUsage, "--api-key-env lacks its value", "--api-key-env", "")
	f.run(exitUsage, "--base-url lacks its value", "--base-url", "")
	if f.calls.Load() > 0 {
		t.Errorf("%d calls", f.calls.Load())
	}
}

func TestDryRunLeavesRedisAlone(t *testing.T) {
	f := newRunFixture(t, 1, nil)
	f.run(0, "Nothing was sent", "--dry-run", "--redis", strings.Replace(f.url, "http", "redis", 1))
}

func TestLogLevelsAreCompleted(t *testing.T) {
	newPacerProcess(t, "__complete", "proxy", "--log-level", "").start().after("disabled")
}

func TestAnUpstreamCannotWriteEscapesToTheLog(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"\x1b[2J"}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	upstream := httptest.NewUnstartedServer(nil)
	upstream.Config.ErrorLog = log.New(io.Discard, "", 0)
	upstream.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: private}}}
	upstream.StartTLS()
	defer upstream.Close()

	p, url := startProxyProcess(t, "--upstream", strings.Replace(upstream.URL, "127.0.0.1", "localhost", 1))
	fetchText(url, "", "")
	if line := p.after("no answer"); strings.Contains(line, "\x1b") {
		t.Errorf("the log has %q", line)
	}
}
