package provider

import (
	"slices"
	"strings"
	"testing"
)

func TestFor(t *testing.T) {
	for host, want := range map[string]Profile{
		"api.shisa.ai":                            {AccountWide: true},
		"API.Shisa.AI.:443":                       {AccountWide: true},
		"team.openai.azure.com":                   {ReservesOutput: true},
		"api.cerebras.ai":                         {ReservesOutput: true},
		"bedrock-runtime.eu-west-1.amazonaws.com": {ReservesOutput: true},
		"api.openai.com":                          {},
		"api.shisa.ai.example.com":                {},
		"[::1]:8080":                              {},
		"":                                        {},
	} {
		if got := For(host); got != want {
			t.Errorf("For(%q) = %+v, want %+v", host, got, want)
		}
		if got := AccountWide(strings.ToLower(host)); got != want.AccountWide {
			t.Errorf("AccountWide(%q) = %v", host, got)
		}
	}
}

func TestExplainPrefersTheTellingCode(t *testing.T) {
	for _, tt := range []struct {
		codes []string
		want  Cause
	}{
		{[]string{"rate_limit_error", "enforced_spend_limit_reached"}, NoCredit},
		{[]string{"credit_balance_exhausted", "insufficient_quota"}, NoCredit},
		{[]string{"invalid_request_error", "RateLimitReached"}, Throttled},
		{[]string{"never_seen", "server_error"}, Unstated},
		{nil, Unstated},
	} {
		if got := Explain(Error{Codes: tt.codes}).Cause; got != tt.want {
			t.Errorf("Explain(%q) = %v, want %v", tt.codes, got, tt.want)
		}
	}
}

// examples returns an error for each code and phrase of a rule.
func (r rule) examples() (errors []Error) {
	orNone := func(list []string) []string { return append(slices.Clip(list), "")[:max(len(list), 1)] }
	for _, code := range orNone(r.codes) {
		for _, phrase := range orNone(r.phrases) {
			e := Error{Codes: []string{code}, Status: 429, Says: func(asked string) bool {
				return strings.Contains("^"+strings.TrimPrefix(phrase, "^"), asked)
			}}
			if r.on != nil {
				e.Status = r.on[len(r.on)-1]
			}
			if r.only != nil {
				e.Host = strings.Replace(r.only.hosts[0], "*", "x", 1)
			}
			errors = append(errors, e)
		}
	}
	return errors
}

func TestNoRuleIsHiddenByAnother(t *testing.T) {
	for i, r := range rules {
		if all := strings.Join(slices.Concat(r.codes, r.phrases, r.telltales), " "); all != strings.ToLower(all) {
			t.Errorf("rule %d is not in lower case: %s", i, all)
		}
		for _, e := range r.examples() {
			got := Explain(e)
			if got.FromProse = false; got != r.Meaning {
				t.Errorf("rule %d, codes %q: got %+v, want %+v", i, e.Codes, got, r.Meaning)
			}
		}
	}
}

func TestAProvidersOwnRulesHoldNowhereElse(t *testing.T) {
	for i, r := range rules {
		for _, e := range r.examples() {
			if e.Host = "api.shisa.ai"; r.only != nil && Explain(e) == r.Meaning {
				t.Errorf("rule %d, codes %q: also holds at %s", i, e.Codes, e.Host)
			}
		}
	}
}

func TestACodeHasOneUsualStatus(t *testing.T) {
	seen := map[string]bool{}
	for _, names := range usualStatuses {
		for _, name := range names {
			if seen[name] || name != strings.ToLower(name) {
				t.Errorf("%s is listed twice, or not in lower case", name)
			}
			seen[name] = true
		}
	}
}
