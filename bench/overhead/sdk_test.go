package overhead

import (
	"net/http"
	"testing"

	"github.com/pacer/pacer/governor"
)

// The other headers of a call from openai-go, and of OpenAI's answer.
var (
	sdkHeaders = []string{
		"Accept", "User-Agent", "X-Stainless-Arch", "X-Stainless-Lang", "X-Stainless-Os", "X-Stainless-Package-Version",
		"X-Stainless-Retry-Count", "X-Stainless-Runtime", "X-Stainless-Runtime-Version",
	}
	serverHeaders = []string{
		"Access-Control-Expose-Headers", "Alt-Svc", "Cf-Cache-Status", "Cf-Ray", "Openai-Organization", "Openai-Processing-Ms",
		"Openai-Project", "Openai-Version", "Server", "Set-Cookie", "Strict-Transport-Security", "X-Content-Type-Options", "X-Request-Id",
	}
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func addHeaders(h http.Header, names []string) {
	for _, name := range names {
		h[name] = []string{"0"}
	}
}

func fromSDK(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		addHeaders(r.Header, sdkHeaders)
		return next.RoundTrip(r)
	})
}

// BenchmarkSDKCall is the 4 KB call of BenchmarkCall, with as many headers as real calls have.
func BenchmarkSDKCall(b *testing.B) {
	plain := answerHeader
	defer func() { answerHeader = plain }()
	answerHeader = plain.Clone()
	addHeaders(answerHeader, serverHeaders)

	body := chatBody(4 << 10)
	var bare, peer float64
	b.Run("bare", func(b *testing.B) { bare = timeCalls(b, fromSDK(instant{}), body) })
	b.Run("retryablehttp+rate", func(b *testing.B) {
		peer = timeCalls(b, fromSDK(retryableOverLimiters()), body) - bare
		b.ReportMetric(peer, "added-ns")
	})
	b.Run("pacer", func(b *testing.B) {
		added := timeCalls(b, fromSDK(newGovernor(b, governor.Config{}).Transport(instant{})), body) - bare
		b.ReportMetric(added, "added-ns")
		reportRatio(b, added, peer, "peer")
	})
}
