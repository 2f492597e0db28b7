//go:build unix

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

// execScript runs a shell script under pacer exec. Its "read" blocks until the
// returned function is called.
func execScript(t *testing.T, script string, flags ...string) (p *pacerProcess, endInput func() error) {
	p = newPacerProcess(t, append(append([]string{"exec"}, flags...), "sh", "-c", script)...)
	input, err := p.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return p, input.Close
}

func TestExecLeadsEachVariableToItsOwnUpstream(t *testing.T) {
	p, endInput := execScript(t, `echo "urls: $OPENAI_BASE_URL $ANTHROPIC_BASE_URL $MINE"; echo "exempt: $no_proxy"; read line; exit 0`,
		"--env", "MINE="+namedUpstream(t, "mine"), "--")
	p.start(
		"OPENAI_BASE_URL="+strings.Replace(namedUpstream(t, "openai"), "//", "//me:SECRET@", 1)+"/v1",
		"ANTHROPIC_BASE_URL="+namedUpstream(t, "anthropic"),
		"HTTP_PROXY="+namedUpstream(t, "http proxy"),
	)
	urls := strings.Fields(p.after("urls: "))
	for i, want := range []string{"200 openai meSECRET/v1/x", "200 anthropic /x", "200 mine /x"} {
		if got := fetchText(urls[i]+"/x", "", ""); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := p.after("exempt: "); got != "127.0.0.1" {
		t.Errorf("no_proxy = %q", got)
	}
	_ = endInput()
	p.after("3 succeeded, 0 got 429")
	p.wantExit(0)
}

func TestExecExitCodes(t *testing.T) {
	for _, tc := range []struct {
		args []string
		says string
		code int
	}{
		{[]string{"sh", "-c", "exit 42"}, "no calls came through", 42},
		{[]string{"sh", "-c", "kill -KILL $$"}, "no calls came through", 137},
		{[]string{"--", "no-such-program"}, "not found", 127},
		{[]string{os.DevNull}, "permission denied", 126},
		{[]string{"--"}, "name a program", exitUsage},
		{[]string{"--env", "UNSET", "sh"}, "UNSET has no value", exitUsage},
	} {
		p := newPacerProcess(t, append([]string{"exec"}, tc.args...)...).start()
		p.after(tc.says)
		p.wantExit(tc.code)
	}
}

func TestExecPassesSignalsOn(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
		p, _ := execScript(t, "echo ready; exec cat")
		p.start().after("ready")
		p.signal(sig)
		p.after("no calls came through")
		p.wantExit(128 + int(sig))
	}
}

func TestExecServesAChildThatIsShuttingDown(t *testing.T) {
	p, endInput := execScript(t, `trap 'echo stopping; read line; exit 3' TERM; echo "url: $OPENAI_BASE_URL"; while :; do sleep 0.02; done`)
	url := p.start("OPENAI_BASE_URL=" + namedUpstream(t, "openai")).after("url: ")
	p.signal(syscall.SIGTERM)
	p.after("stopping")
	if got := fetchText(url, "", ""); got != "200 openai /" {
		t.Errorf("got %q", got)
	}
	_ = endInput()
	p.wantExit(3)
}
