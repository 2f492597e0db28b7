package governortest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

const statusOverloaded = 529

// answer is the body of a successful plain call.
func (x *exchange) answer() string {
	switch text := x.text(); x.request.endpoint {
	case chat:
		return fmt.Sprintf(`{%s,"choices":[{"index":0,"message":{"role":"assistant","content":"%s"},"finish_reason":%q}],"usage":%s}`,
			x.chatFields("chat.completion"), text, x.stopReason("stop", "length"), x.chatUsage())
	case responses:
		return x.responseObject("completed", x.outputItem("completed", outputText(text)), x.responsesUsage())
	case messages:
		return x.message(`{"type":"text","text":"`+text+`"}`, quote(x.stopReason("end_turn", "max_tokens")), x.call.Output)
	default:
		return x.embeddings()
	}
}

// text is filler as long as the call's output. It needs no escaping.
func (x *exchange) text() string {
	const filler = "All in good time. "
	size := int(float64(x.call.Output) * x.server.cfg.BytesPerToken)
	return strings.Repeat(filler, size/len(filler)+1)[:size]
}

func (x *exchange) stopReason(finished, capped string) string {
	if x.call.Output == x.call.MaxTokens {
		return capped
	}
	return finished
}

func (x *exchange) chatFields(object string) string {
	return fmt.Sprintf(`"id":"chatcmpl-%d","object":%q,"created":%d,"model":%s`,
		x.call.Number, object, x.arrived.Unix(), quote(x.call.Model))
}

func (x *exchange) chatUsage() string { return x.openAIUsage("prompt", "completion") }

func (x *exchange) responsesUsage() string { return x.openAIUsage("input", "output") }

func (x *exchange) openAIUsage(input, output string) string {
	return fmt.Sprintf(`{"%[1]s_tokens":%[3]d,"%[2]s_tokens":%[4]d,"total_tokens":%[5]d,`+
		`"%[1]s_tokens_details":{"cached_tokens":%[6]d},"%[2]s_tokens_details":{"reasoning_tokens":0}}`,
		input, output, x.call.Input, x.call.Output, x.call.Input+x.call.Output, x.call.Cached)
}

func (x *exchange) responseObject(status, output, usage string) string {
	return fmt.Sprintf(`{"id":"resp_%d","object":"response","created_at":%d,"status":%q,"error":null,"model":%s,"output":[%s],"usage":%s}`,
		x.call.Number, x.arrived.Unix(), status, quote(x.call.Model), output, usage)
}

func (x *exchange) outputItem(status, content string) string {
	return fmt.Sprintf(`{"id":"msg_%d","type":"message","status":%q,"role":"assistant","content":[%s]}`, x.call.Number, status, content)
}

func outputText(text string) string {
	return `{"type":"output_text","annotations":[],"text":"` + text + `"}`
}

func (x *exchange) message(content, stopReason string, output int) string {
	return fmt.Sprintf(`{"id":"msg_%d","type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,"stop_sequence":null,"usage":%s}`,
		x.call.Number, quote(x.call.Model), content, stopReason, x.messageUsage(output))
}

func (x *exchange) messageUsage(output int) string {
	uncached := x.call.Input - x.call.Cached
	written := min(max(x.prefix-x.call.Cached, 0), uncached)
	return fmt.Sprintf(`{"input_tokens":%d,"cache_creation_input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":%d}`,
		uncached-written, written, x.call.Cached, output)
}

func (x *exchange) embeddings() string {
	vectors := make([]string, x.request.items)
	for i := range vectors {
		vectors[i] = fmt.Sprintf(`{"object":"embedding","index":%d,"embedding":[0.5,-0.5,0.5,-0.5]}`, i)
	}
	return fmt.Sprintf(`{"object":"list","data":[%s],"model":%s,"usage":{"prompt_tokens":%[3]d,"total_tokens":%[3]d}}`,
		strings.Join(vectors, ","), quote(x.call.Model), x.call.Input)
}

// errorNames are what the two APIs call a failure.
type errorNames struct{ openAI, anthropic string }

func namesOf(status int) errorNames {
	switch {
	case status == http.StatusUnauthorized:
		return errorNames{"invalid_api_key", "authentication_error"}
	case status == http.StatusForbidden:
		return errorNames{"permission_denied", "permission_error"}
	case status == http.StatusNotFound:
		return errorNames{"not_found", "not_found_error"}
	case status == http.StatusRequestEntityTooLarge:
		return errorNames{"request_too_large", "request_too_large"}
	case status == http.StatusTooManyRequests:
		return errorNames{"rate_limit_exceeded", "rate_limit_error"}
	case status == http.StatusServiceUnavailable, status == statusOverloaded:
		return errorNames{"server_is_overloaded", "overloaded_error"}
	case status >= http.StatusInternalServerError:
		return errorNames{"server_error", "api_error"}
	default:
		return errorNames{"invalid_request_error", "invalid_request_error"}
	}
}

func (x *exchange) errorBody(f *Fault) string {
	if f.Body != "" {
		return f.Body
	}
	names := namesOf(f.Status)
	message := quote(cmp.Or(f.Message, http.StatusText(f.Status), "Overloaded"))
	if x.request.endpoint == messages {
		return fmt.Sprintf(`{"type":"error","error":{"type":%s,"message":%s}}`, quote(cmp.Or(f.Code, names.anthropic)), message)
	}
	code := quote(cmp.Or(f.Code, names.openAI))
	if x.request.endpoint == responses && f.InStream && x.call.Stream {
		return fmt.Sprintf(`{"type":"error","code":%s,"message":%s,"param":null,"sequence_number":0}`, code, message)
	}
	return fmt.Sprintf(`{"error":{"message":%s,"type":%s,"param":null,"code":%[2]s}}`, message, code)
}

func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always marshals
	return string(quoted)
}
