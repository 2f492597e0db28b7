package wire

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/headers"
)

const (
	day     = 24 * time.Hour
	maxWait = 400 * day
)

var windows = map[string]time.Duration{
	"sec": time.Second, "min": time.Minute, "hour": time.Hour, "day": day, "month": 30 * day,
}

// The patterns match messages in lower case.
var (
	// "Retry after 1.72s", "try again in 7m12s", "Please wait 60 seconds"
	waitPattern = regexp.MustCompile(`(?:retry|try again|wait)(?: after| in| for)?:? (\d[\d.hms]*) ?(milli|ms\b|sec|min|hour|day)?`)
	// "30,000 input tokens per minute", "requests per day", "free-models-per-day", "1000 API calls / month"
	ratePattern = regexp.MustCompile(`(?:\b(\d[\d,.]*) )?((?:input|output|prompt|api)[ -])?([a-z]+)[ -](?:per|/)[ -](sec|min|hour|day|month)`)
	// "Rate limit of 50 per 86400s", "duration_s: 86400"
	secondsPattern = regexp.MustCompile(`(?:limit of (\d+) per |duration_s\W+)(\d+)`)
	// "Limit 30000, Used 29000, Requested 1443", "limit: 0"
	limitPattern     = regexp.MustCompile(`\blimit(?:: ?(\d[\d,.]*)| (\d[\d,.]*) (?:used|requested))`)
	requestedPattern = regexp.MustCompile(`\brequested:? ~?(\d[\d,.]*)`)
	// Azure: "have exceeded token rate limit"
	unitPattern = regexp.MustCompile(`exceeded (?:the )?(token|call|request) rate limit`)
)

// readProse fills in from the message whatever the structured fields left unsaid.
func (e *ErrorBody) readProse() {
	message := strings.ToLower(e.Message)
	if m := waitPattern.FindStringSubmatch(message); m != nil && e.RetryAfter == 0 {
		e.RetryAfter = parseWait(strings.TrimRight(m[1], "."), m[2])
	}
	q := &e.Quota
	if limits := limitPattern.FindAllStringSubmatch(message, 2); limits != nil && !q.Limit.Known {
		// Google lists a limit for each quota violated, in no order that we can rely on.
		if limit := parseAmount(limits[0][1] + limits[0][2]); len(limits) == 1 || limit.Value == 0 {
			q.Limit = limit
		}
	}
	if m := requestedPattern.FindStringSubmatch(message); m != nil {
		q.Requested = parseAmount(m[1]).Value
	}
	if q.Window == 0 {
		q.readRate(message)
	}
	if m := unitPattern.FindStringSubmatch(message); m != nil {
		q.Unit = cmp.Or(q.Unit, unitNamed(m[1]))
	}
	for _, code := range e.Codes {
		switch code {
		case "requests", "tokens", "input-images", // OpenAI
			"dynamic_request_limited", "dynamic_token_limited": // Together
			q.Unit = cmp.Or(q.Unit, unitNamed(code))
		}
	}
}

func (q *Quota) readRate(message string) {
	if m := ratePattern.FindStringSubmatch(message); m != nil {
		q.Unit, q.Window = unitNamed(m[2]+m[3]), windows[m[4]]
		q.Limit = cmp.Or(q.Limit, parseAmount(m[1]))
	} else if m := secondsPattern.FindStringSubmatch(message); m != nil {
		q.Unit, q.Window = headers.Requests, parseWait(m[2], "")
		if strings.Contains(message, "tokens") {
			q.Unit = headers.Tokens
		}
		q.Limit = cmp.Or(q.Limit, parseAmount(m[1]))
	}
}

// unitNamed finds what a lower-case phrase or id counts.
func unitNamed(s string) headers.Unit {
	has := func(word string) bool { return strings.Contains(s, word) }
	switch {
	case has("token") && (has("input") || has("prompt")):
		return headers.InputTokens
	case has("token") && has("output"):
		return headers.OutputTokens
	case has("token"):
		return headers.Tokens
	case has("request"), has("call"), s == "models", s == "queries":
		return headers.Requests
	case has("image") && has("input"):
		return "input-images"
	case has("image"):
		return "images"
	}
	return ""
}

func parseAmount(s string) headers.Optional[float64] {
	n, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimRight(s, ",."), ",", ""), 64)
	if sane := err == nil && n >= 0 && n <= maxCount; !sane {
		return headers.Optional[float64]{}
	}
	return headers.Optional[float64]{Value: n, Known: true}
}

// parseWait reads a Go duration, or a number of the given unit, seconds by default.
func parseWait(value, unit string) time.Duration {
	wait, err := time.ParseDuration(value)
	if err != nil {
		scale := cmp.Or(windows[unit], time.Second)
		if unit == "ms" || unit == "milli" {
			scale = time.Millisecond
		}
		wait = time.Duration(min(parseAmount(value).Value*float64(scale), float64(2*maxWait)) + 0.5)
	}
	if wait < 0 || wait > maxWait {
		return 0
	}
	return wait
}
