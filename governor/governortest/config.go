package governortest

import (
	"net/http"
	"time"
)

// Provider selects whose limiter a Server imitates: its headers, the moments at
// which they are stamped, and what a call is charged.
type Provider int

const (
	// OpenAI charges a chat call its own estimate from the size of the text, and a
	// Responses call its real input. Headers are stamped when the call arrives,
	// except tokens on a plain Responses call, which are stamped when it ends.
	OpenAI Provider = iota
	// Anthropic charges an estimate of the uncached input and corrects it at the
	// first token. A plain call has requests stamped on arrival, input at the first
	// token and output at the end; a stream has all three stamped on arrival.
	// Token counts in headers are rounded to the nearest thousand.
	Anthropic
)

// Limits are per-minute quotas. Each is a bucket that holds one minute's worth,
// starts full and refills continuously. Zero means no limit and no header.
// All models and keys draw on the same buckets.
type Limits struct {
	RPM       int // requests
	TPM       int // input and output tokens together
	InputTPM  int // input tokens
	OutputTPM int // output tokens
}

// Config describes a Server. The zero value is OpenAI without limits.
type Config struct {
	// Provider is whose limiter to imitate.
	Provider Provider

	// Limits are the quotas to start with; see [Server.SetLimits].
	Limits Limits

	// FreeOutput leaves output out of the limits. Otherwise it is charged as it is
	// generated, which can put a bucket in debt.
	FreeOutput bool

	// Seed varies token counts and delays. They derive from the seed and the
	// request's body, so they do not depend on the order in which calls arrive.
	Seed uint64

	// BytesPerToken is the mean size of a token; each request's own is within 15%
	// of it. Zero means 4, as for English.
	BytesPerToken float64

	// OutputTokens is the mean length of an answer. Each is between half and one
	// and a half times that, and within the request's own cap. Zero means 50.
	OutputTokens int

	// Latency is the shortest network round trip. Jitter adds half as much again on
	// average and now and then several times as much, so that calls overtake each
	// other. Zero means 40 ms.
	Latency time.Duration

	// FirstToken is the time to the first token of a short prompt, and grows by as
	// much again for every 10,000 tokens of input. Zero means 300 ms.
	FirstToken time.Duration

	// PerToken is the time to generate one token. Zero means 15 ms.
	PerToken time.Duration

	// Script, if set, sees each well-formed call as it arrives, before the limits
	// do, and may change it: set a Fault, or dictate its token counts. It may run
	// on many goroutines at once.
	Script func(*Call)

	// Limiter, if set, is a further limit that a call must pass after Limits.
	Limiter Limiter
}

// A Call is one attempt at a request, as the server understands it.
type Call struct {
	Number    int // 1 for the first call to arrive
	Attempt   int // 1 the first time that this body is sent
	Header    http.Header
	Model     string
	Stream    bool
	MaxTokens int // the request's cap on output; zero if it has none

	Input    int // true input tokens, Cached included
	Cached   int // input tokens read from the prompt cache
	Output   int // true output tokens; if the caller hangs up, those generated so far
	Estimate int // input tokens charged on arrival
	Reserved int // output tokens taken on arrival, and settled when the call ends

	// Delay is added to the time to the first token.
	Delay time.Duration

	// Fault, if set, makes the call fail.
	Fault *Fault
}

// A Fault is a way for a call to fail. Unless it is InStream, nothing is charged.
type Fault struct {
	// Status is the response's status. Zero breaks the connection instead.
	Status int
	// Code is the code in the error body, such as "insufficient_quota". Empty means
	// the usual one for Status.
	Code string
	// Message is the text in the error body. Empty means the name of Status.
	Message string
	// RetryAfter, if positive, is sent in whole seconds, rounded up.
	RetryAfter time.Duration
	// Header is added to the response.
	Header http.Header
	// Body, if set, replaces the error body.
	Body string
	// InStream makes a streamed call answer 200 and then fail at its first event.
	InStream bool
}

// A Limiter is a limit of your own making. The Server calls one method at a time.
type Limiter interface {
	// Admit charges the call and returns nil, or returns its refusal. Either way it
	// may write to the response's header.
	Admit(now time.Time, call *Call, header http.Header) *Fault
	// Finish reports the end of an admitted call. What it writes to the header
	// reaches the caller only if the call is not streamed.
	Finish(now time.Time, call *Call, header http.Header)
}

// Stats is what a Server has seen so far.
type Stats struct {
	Calls    int // well-formed attempts that arrived
	Admitted int // by every limit
	Refused  int // by a limit, Oversize aside
	Oversize int // refused for being larger than a whole limit
	Faults   int // failed by Script

	InFlight, PeakInFlight    int // admitted calls that have not ended: now, and at most
	InputTokens, OutputTokens int // true counts of the calls that have ended

	Levels Levels
}

// Levels is what the buckets of Limits truly hold. Debt is negative.
type Levels struct {
	Requests, Tokens, Input, Output float64
}
