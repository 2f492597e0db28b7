package provider

import "testing"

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
	}
}

func TestExplainPrefersTheTellingCode(t *testing.T) {
	for _, tt := range []struct {
		codes []string
		want  Meaning
	}{
		{[]string{"rate_limit_error", "enforced_spend_limit_reached"}, Meaning{402, NoCredit}},
		{[]string{"credit_balance_exhausted", "insufficient_quota"}, Meaning{402, NoCredit}},
		{[]string{"invalid_request_error", "RateLimitReached"}, Meaning{429, Throttled}},
		{[]string{"never_seen", "server_error"}, Meaning{Status: 500}},
		{nil, Meaning{}},
	} {
		if got := Explain(tt.codes...); got != tt.want {
			t.Errorf("Explain(%q) = %+v, want %+v", tt.codes, got, tt.want)
		}
	}
}

func TestEveryCodeHasTheMeaningOfItsRow(t *testing.T) {
	for _, row := range codes {
		for _, name := range row.names {
			if got := Explain(name); got != row.Meaning {
				t.Errorf("Explain(%q) = %+v, want %+v", name, got, row.Meaning)
			}
		}
	}
}
