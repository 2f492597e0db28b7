package provider

import (
	"net/http"
	"strings"
)

// Cause is what an error says beyond its HTTP status.
type Cause uint8

// The causes that a status alone would hide or misstate.
const (
	Unstated   Cause = iota
	Throttled        // a rate limit, whatever the status
	NoCredit         // money or a spending cap
	NoQuota          // money at OpenAI, but at Azure also plain throttling
	Overloaded       // the provider's capacity and not the caller's quota
	TooLarge         // this request can never fit
	BadKey           // the credential or its account, whatever the status
)

// StatusOverloaded is the status that Anthropic gives to overload.
const StatusOverloaded = 529

// Meaning is what an error code stands for.
type Meaning struct {
	// Status is the HTTP status that usually goes with the code. It stands in
	// for the real one when the error arrives inside a 200.
	Status int
	Cause  Cause
}

var codes = []struct {
	Meaning
	names []string
}{
	{Meaning{http.StatusTooManyRequests, Throttled}, []string{
		"rate_limit_exceeded", "rate_limit_error", "rate_limited", "rate_limit", "ratelimitreached",
		"too_many_requests", "too_many_requests_error", "resource_exhausted", "throttlingexception",
		"slow_down", "ramp_limit_exceeded", "model_rate_limit", "dynamic_request_limited", "dynamic_token_limited",
		"token_quota_exceeded", "request_quota_exceeded", "in_flight_budget_exhausted", "rate_limit_reached_error",
	}},
	{Meaning{http.StatusPaymentRequired, NoCredit}, []string{
		"credit_balance_exhausted", "organization_spend_limit_exceeded", "project_spend_limit_exceeded",
		"organization_usage_limit_exceeded", "billing_hard_limit_reached", "billing_not_active",
		"enforced_spend_limit_reached", "contract_spend_limit_reached", "billing_error",
		"budget_exceeded", "weight_exceeds_budget", "insufficient_credits", "insufficient_balance",
		"exceeded_current_quota_error",
	}},
	{Meaning{http.StatusTooManyRequests, NoQuota}, []string{"insufficient_quota"}},
	{Meaning{StatusOverloaded, Overloaded}, []string{
		"overloaded_error", "server_is_overloaded", "engine_overloaded", "provider_overloaded", "queue_exceeded",
		"3505", "service_tier_capacity_exceeded", "capacity_exhausted", "capacity_exceeded", "nocapacity",
		"no_capacity", "temporary-reduced-capacity", "engine_overloaded_error", "resource_unavailable",
		"modelnotreadyexception",
	}},
	{Meaning{http.StatusRequestEntityTooLarge, TooLarge}, []string{
		"request_too_large", "context_length_exceeded", "string_above_max_length", "max_tokens_per_request",
		"tokens_limit_reached",
	}},
	{Meaning{http.StatusUnauthorized, BadKey}, []string{"api_key_invalid", "invalid_api_key", "organization_on_hold"}},
	{Meaning{Status: http.StatusUnauthorized}, []string{
		"authentication_error", "unauthenticated", "permission_error", "permission_denied",
	}},
	{Meaning{Status: http.StatusNotFound}, []string{"not_found_error", "not_found", "model_not_found"}},
	{Meaning{Status: http.StatusBadRequest}, []string{
		"invalid_request_error", "invalid_argument", "invalid_prompt", "content_filter", "validationexception",
		"data_residency_mismatch", "bio_policy", "misalignment_policy_violation", "image_content_policy_violation",
		"invalid_image", "invalid_image_format", "invalid_image_mode", "invalid_image_url", "invalid_base64_image",
		"image_too_large", "image_too_small", "image_file_too_large", "image_file_not_found", "image_parse_error",
		"empty_image_file", "unsupported_image_media_type", "failed_to_download_image",
	}},
	{Meaning{Status: http.StatusRequestTimeout}, []string{
		"timeout_error", "timeout", "deadline_exceeded", "gateway_timeout", "vector_store_timeout",
	}},
	{Meaning{Status: http.StatusServiceUnavailable}, []string{"unavailable", "service_unavailable"}},
	{Meaning{Status: http.StatusInternalServerError}, []string{
		"api_error", "server_error", "internal_server_error", "internal_error", "internal",
	}},
}

var meanings = func() map[string]Meaning {
	m := map[string]Meaning{}
	for _, row := range codes {
		for _, name := range row.names {
			m[strings.ToLower(name)] = row.Meaning
		}
	}
	return m
}()

// Explain returns the meaning of an error's codes, given most specific first.
// Codes are not tied to hosts, because gateways pass them on. Any other cause
// outranks Throttled, which providers also use as a catch-all for 429.
func Explain(codes ...string) Meaning {
	var best Meaning
	for _, code := range codes {
		switch m := meanings[strings.ToLower(code)]; {
		case m.Cause != Unstated && m.Cause != Throttled:
			return m
		case best.Status == 0 || m.Cause == Throttled:
			best = m
		}
	}
	return best
}

// phrases are for errors that have no code of their own. Each is narrow on
// purpose: Gemini's ordinary per-minute refusal talks of quota and billing.
var phrases = []struct {
	cause Cause
	texts []string
}{
	{NoCredit, []string{
		"credit balance is too low", "api usage limits", "insufficient credits", "insufficient balance",
		"all available credits", "credits are depleted", "key limit exceeded", "budget has been exceeded",
		"budget limit exceeded", "monthly spending cap",
	}},
	{TooLarge, []string{
		"request too large", "prompt is too long", "input is too long", "maximum context length",
		"exceeds the maximum number of tokens",
	}},
	{Overloaded, []string{"overloaded", "high demand", "high traffic", "temporarily unable to", "capacity exceeded"}},
	{Throttled, []string{"rate limit", "too many requests", "abuse detection"}},
}

// ExplainMessage returns the cause that an error's prose names, if any.
func ExplainMessage(message string) Cause {
	message = strings.ToLower(message)
	for _, row := range phrases {
		for _, text := range row.texts {
			if strings.Contains(message, text) {
				return row.cause
			}
		}
	}
	return Unstated
}
