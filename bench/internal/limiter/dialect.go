package limiter

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/pacer/pacer/governor/governortest"
)

// A Reading is the state of a rule just after a call.
type Reading struct {
	Rule
	At        time.Time
	Remaining int
	Reset     time.Duration
	Charged   int
}

// A Dialect writes a reading as headers.
type Dialect func(http.Header, Reading)

func (r Reading) writeCounts(h http.Header, prefix, suffix string) {
	h.Set(prefix+"Limit"+suffix, strconv.Itoa(int(r.Limit)))
	h.Set(prefix+"Remaining"+suffix, strconv.Itoa(r.Remaining))
}

func seconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

// Epoch is X-RateLimit-* with the reset as a Unix time.
func Epoch(h http.Header, r Reading) {
	r.writeCounts(h, "X-Ratelimit-", "")
	h.Set("X-Ratelimit-Reset", strconv.FormatInt(r.At.Add(r.Reset+time.Second-1).Unix(), 10))
}

// Delta is X-RateLimit-* with the reset in seconds from now.
func Delta(h http.Header, r Reading) {
	r.writeCounts(h, "X-Ratelimit-", "")
	h.Set("X-Ratelimit-Reset", strconv.Itoa(seconds(r.Reset)))
}

// GitHub is Epoch with the count used and the name of the resource.
func GitHub(h http.Header, r Reading) {
	Epoch(h, r)
	h.Set("X-Ratelimit-Used", strconv.Itoa(int(r.Limit)-r.Remaining))
	h.Set("X-Ratelimit-Resource", "search")
}

// Draft6 is the IETF draft with a header for each number.
func Draft6(h http.Header, r Reading) {
	r.writeCounts(h, "Ratelimit-", "")
	h.Set("Ratelimit-Reset", strconv.Itoa(seconds(r.Reset)))
	h.Set("Ratelimit-Policy", fmt.Sprintf("%.0f;w=%d", r.Limit, seconds(r.Window)))
}

// Draft7 is the IETF draft with one dictionary.
func Draft7(h http.Header, r Reading) {
	h.Set("Ratelimit", fmt.Sprintf("limit=%.0f, remaining=%d, reset=%d", r.Limit, r.Remaining, seconds(r.Reset)))
	h.Set("Ratelimit-Policy", fmt.Sprintf("%.0f;w=%d", r.Limit, seconds(r.Window)))
}

// Draft8 is the IETF draft with named policies.
func Draft8(h http.Header, r Reading) {
	h.Set("Ratelimit", fmt.Sprintf(`"default";r=%d;t=%d`, r.Remaining, seconds(r.Reset)))
	h.Set("Ratelimit-Policy", fmt.Sprintf(`"default";q=%.0f;w=%d`, r.Limit, seconds(r.Window)))
}

// Cerebras names the window, and gives the reset in fractional seconds.
func Cerebras(h http.Header, r Reading) {
	suffix := "-" + string(r.Unit) + "-minute"
	if r.Window > time.Minute {
		suffix = "-" + string(r.Unit) + "-day"
	}
	r.writeCounts(h, "X-Ratelimit-", suffix)
	h.Set("X-Ratelimit-Reset"+suffix, strconv.FormatFloat(r.Reset.Seconds(), 'f', 6, 64))
}

// Groq uses OpenAI's names, whatever the window.
func Groq(h http.Header, r Reading) {
	r.writeCounts(h, "X-Ratelimit-", "-"+string(r.Unit))
	h.Set("X-Ratelimit-Reset-"+string(r.Unit), r.Reset.Truncate(time.Millisecond).String())
}

// OldAzure gives what remains and nothing else.
func OldAzure(h http.Header, r Reading) {
	h.Set("X-Ratelimit-Remaining-"+string(r.Unit), strconv.Itoa(r.Remaining))
}

// Mistral names the window and states the call's cost, but gives no reset.
func Mistral(h http.Header, r Reading) {
	if r.Unit == Requests {
		r.writeCounts(h, "X-Ratelimit-", "-Req-Minute")
		return
	}
	r.writeCounts(h, "X-Ratelimit-", "-Tokens-Minute")
	h.Set("X-Ratelimit-Tokens-Query-Cost", strconv.Itoa(r.Charged))
}

// Stating writes d with a limit for a minute in place of the rule's own, as GCRA
// middleware does when its burst is smaller than its limit.
func Stating(d Dialect) Dialect {
	return func(h http.Header, r Reading) {
		r.Limit, r.Window = r.PerMinute(), time.Minute
		d(h, r)
	}
}

// A Refusal is a server's way of turning down a call that would fit after a wait.
type Refusal func(wait time.Duration) *governortest.Fault

// Silent is a 429 with no hint of when to come back.
func Silent(time.Duration) *governortest.Fault {
	return &governortest.Fault{Status: http.StatusTooManyRequests}
}

// RetryAfter is a 429 with that header.
func RetryAfter(wait time.Duration) *governortest.Fault {
	return &governortest.Fault{Status: http.StatusTooManyRequests, RetryAfter: wait}
}

// Forbidden is GitHub's 403, which only its headers mark as a rate limit.
func Forbidden(time.Duration) *governortest.Fault {
	return &governortest.Fault{Status: http.StatusForbidden, Body: `{"message":"API rate limit exceeded."}`}
}

// WaitInText is Shisa's 429, with the wait in its message.
func WaitInText(wait time.Duration) *governortest.Fault {
	f := Silent(wait)
	f.Message = fmt.Sprintf("Too many requests. Retry after %.2fs", wait.Seconds())
	return f
}

// WaitInDetails is Gemini's 429, with the wait in its body, rounded down.
func WaitInDetails(wait time.Duration) *governortest.Fault {
	f := Silent(wait)
	f.Body = fmt.Sprintf(`{"error":{"code":429,"message":"Quota exceeded.","status":"RESOURCE_EXHAUSTED","details":[`+
		`{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"GenerateRequestsPerMinutePerProjectPerModel"}]},`+
		`{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"%ds"}]}}`, int(wait.Seconds()))
	return f
}
