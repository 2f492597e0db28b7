package child

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// isolate leaves only the given NAME=value settings of those that matter here,
// and moves to an empty directory.
func isolate(t *testing.T, settings ...string) {
	t.Chdir(t.TempDir())
	names := []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"}
	for _, v := range variables {
		names = append(append(names, v.name), v.outranks...)
	}
	for _, setting := range append(names, settings...) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func TestRoutes(t *testing.T) {
	const (
		openai    = "OPENAI_BASE_URL=http://local/v1 > api.openai.com"
		anthropic = "ANTHROPIC_BASE_URL=http://local > api.anthropic.com"
		gemini    = "GOOGLE_GEMINI_BASE_URL=http://local > generativelanguage.googleapis.com"
	)
	for name, tc := range map[string]struct {
		env, named, want []string
		dotenv, note     string
	}{
		"defaults": {want: []string{openai, anthropic, gemini}},
		"an earlier value keeps all but its origin": {
			env:  []string{"OPENAI_BASE_URL= https://me:pw@gateway.test:8443/a%2Fb/v1/?k=1\r"},
			want: []string{"OPENAI_BASE_URL=http://me:pw@local/a%2Fb/v1/?k=1 > gateway.test:8443", anthropic, gemini},
		},
		"named variables": {
			env:   []string{"MINE=http://mine.test/api", "OPENAI_BASE_URL=http://old.test"},
			named: []string{"MINE", "NEW=https://new.test", "OPENAI_BASE_URL=https://other.test/v2", "MINE"},
			want:  []string{"OPENAI_BASE_URL=http://local/v2 > other.test", anthropic, gemini, "MINE=http://local/api > mine.test", "NEW=http://local > new.test"},
		},
		"Azure's key must not go to OpenAI": {
			env:  []string{"AZURE_OPENAI_ENDPOINT=https://me.azure.test"},
			want: []string{anthropic, gemini, "AZURE_OPENAI_ENDPOINT=http://local > me.azure.test"},
			note: "OPENAI_BASE_URL is left unset because AZURE_OPENAI_ENDPOINT is set",
		},
		"nor one that .env means for another provider": {
			dotenv: "\uFEFFexport OPENAI_BASE_URL = \"https://other.test\"\r\n# ANTHROPIC_BASE_URL=x\r\nGOOGLE_GEMINI_BASE_URL=\r\n",
			want:   []string{anthropic, gemini},
			note:   ".env sets OPENAI_BASE_URL",
		},
		"nor in the spellings that only some loaders take": {
			dotenv: "'OPENAI_BASE_URL'=https://other.test\nANTHROPIC_BASE_URL: https://other.test",
			want:   []string{gemini},
			note:   ".env sets ANTHROPIC_BASE_URL",
		},
		"nor in UTF-16, as PowerShell writes it": {
			dotenv: "\xff\xfe" + strings.Join(strings.Split("OPENAI_BASE_URL=https://other.test\r\n", ""), "\x00") + "\x00",
			want:   []string{anthropic, gemini},
			note:   ".env sets OPENAI_BASE_URL",
		},
		"the environment outranks .env": {
			env:    []string{"OPENAI_BASE_URL=https://api.openai.com/v1"},
			dotenv: "OPENAI_BASE_URL=https://other.test",
			want:   []string{openai, anthropic, gemini},
		},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t, tc.env...)
			if err := errors.Join(os.WriteFile(".env", []byte(tc.dotenv), 0o600), os.MkdirAll(filepath.Join("src", ".env"), 0o700)); err != nil {
				t.Fatal(err)
			}
			t.Chdir("src")
			routes, notes, err := Routes(tc.named)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, route := range routes {
				got = append(got, route.Setting("local")+" > "+route.Base.Host)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("routes (-want +got):\n%s", diff)
			}
			if all := strings.Join(notes, "\n"); !strings.Contains(all, tc.note) || tc.note == "" && all != "" {
				t.Errorf("notes = %q, want %q", all, tc.note)
			}
		})
	}
}

func TestRoutesNameTheCauseAndNoSecret(t *testing.T) {
	for named, want := range map[string]string{
		"UNSET_VARIABLE":               "--env UNSET_VARIABLE has no value",
		"https://me:SECRET@host.test":  "--env takes NAME or NAME=URL",
		"MINE=me:SECRET@host.test":     "MINE is not a valid URL",
		"MINE=https://me:SECRET%@host": "MINE is not a valid URL",
	} {
		isolate(t)
		if _, _, err := Routes([]string{named}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", named, err, want)
		}
	}
}

func TestProxyExemptions(t *testing.T) {
	for _, tc := range []struct {
		env  []string
		want string
	}{
		{nil, ""},
		{[]string{"HTTP_PROXY=http://proxy.test"}, "127.0.0.1"},
		{[]string{"all_proxy=socks5://proxy.test", "no_proxy=.corp"}, ".corp,127.0.0.1"},
		{[]string{"https_proxy=http://proxy.test", "NO_PROXY=*"}, "*"},
	} {
		isolate(t, tc.env...)
		var want []string
		if tc.want != "" {
			want = []string{"NO_PROXY=" + tc.want, "no_proxy=" + tc.want}
		}
		if got := ProxyExemptions("127.0.0.1"); !slices.Equal(got, want) {
			t.Errorf("with %q: got %q, want %q", tc.env, got, want)
		}
	}
}

func FuzzAssignedNames(f *testing.F) {
	f.Add("\uFEFFexport A = 'b'\r\n# C=d\n")
	f.Fuzz(func(t *testing.T, text string) {
		names := assignedNames(text + "\nLAST=1")
		if len(names) == 0 || names[len(names)-1] != "LAST" {
			t.Errorf("%q hid the line after it: %q", text, names)
		}
	})
}
