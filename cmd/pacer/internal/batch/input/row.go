package input

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/pacer/pacer/cmd/pacer/internal/jsonl"
)

// fields are the parts of a row, in any of the three formats.
type fields struct {
	id, metadata, method, url gjson.Result
	anthropic                 bool // the body came as "params"
	request
}

// request is a body, and the members of it that say where it goes.
type request struct {
	body  []byte
	model string

	messages                         string
	system, maxTokens, input, prompt bool
	embeddingOption                  bool
}

// split takes checked JSON apart. The result shares line's memory.
func split(line []byte) (fields, error) {
	var f fields
	row := jsonl.View(line)
	if !row.IsObject() {
		return f, errors.New("the row is not a JSON object")
	}
	var body gjson.Result
	for key, value := range row.ForEach {
		switch key.Str {
		case "custom_id":
			f.id = value
		case "metadata":
			f.metadata = value
		case "method":
			f.method = value
		case "url":
			f.url = value
		case "body", "params":
			body, f.anthropic = value, key.Str == "params"
		}
	}
	switch {
	case f.id.IsBool() || f.id.Type == gjson.JSON:
		return f, errors.New(`"custom_id" is not a string`)
	case f.method.Type != gjson.Null && !strings.EqualFold(strings.TrimSpace(f.method.Str), "POST"):
		return f, errors.New(`"method" is not POST`)
	case body.IsObject():
		f.request = readRequest(body, unsentInBody)
	case body.Exists() || f.url.Exists():
		return f, errors.New(`the row has no "body" or "params" that is a JSON object`)
	default:
		f.request = readRequest(row, unsentInBareRow)
	}
	return f, nil
}

// A result is one JSON body, so a row that asks for a stream is sent without.
var (
	unsentInBody    = []string{"stream", "stream_options"}
	unsentInBareRow = append([]string{"custom_id", "metadata", "method"}, unsentInBody...)
)

func readRequest(body gjson.Result, unsent []string) request {
	r := request{body: jsonl.Bytes(body)}
	trim := false
	for key, value := range body.ForEach {
		switch key.Str {
		case "model":
			r.model = value.Str
		case "messages":
			r.messages = value.Raw
		case "system":
			r.system = true
		case "max_tokens":
			r.maxTokens = true
		case "input":
			r.input = true
		case "prompt":
			r.prompt = true
		case "dimensions", "encoding_format":
			r.embeddingOption = true
		default:
			trim = trim || slices.Contains(unsent, key.Str)
		}
	}
	if trim {
		r.body = without(body, unsent)
	}
	return r
}

func without(object gjson.Result, keys []string) []byte {
	out := append(make([]byte, 0, len(object.Raw)), '{')
	for key, value := range object.ForEach {
		if slices.Contains(keys, key.Str) {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = append(append(append(out, key.Raw...), ':'), value.Raw...)
	}
	return append(out, '}')
}

// endpoint says where a row in canonical form goes. A row's own format outranks
// the fallback, which outranks a guess from the body.
func (f fields) endpoint(fallback string) (string, error) {
	switch {
	case f.url.Type != gjson.Null:
		path, err := Endpoint(f.url.Str)
		if err != nil {
			return "", fmt.Errorf(`"url" %w`, err)
		}
		return path, nil
	case f.anthropic:
		return "/v1/messages", nil
	case fallback != "":
		return fallback, nil
	case f.messages != "" && f.suitsAnthropic():
		return "/v1/messages", nil
	case f.messages != "":
		return "/v1/chat/completions", nil
	case f.input && (f.embeddingOption || strings.Contains(strings.ToLower(f.model), "embed")):
		return "/v1/embeddings", nil
	case f.input && strings.Contains(f.model, "moderation"):
		return "/v1/moderations", nil
	case f.input:
		return "/v1/responses", nil
	case f.prompt:
		return "/v1/completions", nil
	}
	return "", errors.New(`the row has no "url", "messages", "input" or "prompt" to tell its endpoint; name one with --endpoint`)
}

func (r request) suitsAnthropic() bool {
	return r.system || strings.HasPrefix(r.model, "claude") && r.maxTokens && !strings.Contains(r.messages, `"role":"system"`)
}

var errNotAPath = errors.New("must be a path such as /v1/chat/completions, with no host and no \"..\"; the host comes from --base-url")

// Endpoint returns path with a leading slash and version, as in /v1/embeddings.
// It refuses whatever could lead away from the base URL.
func Endpoint(path string) (string, error) {
	if path == "/v1/chat/completions" {
		return path, nil // nearly every row; spare it the parsing
	}
	u, err := url.Parse(strings.TrimSpace(path))
	if err != nil || u.Scheme != "" || u.Host != "" || u.Fragment != "" || strings.ContainsAny(u.RawQuery, " ") {
		return "", errNotAPath
	}
	// u.Path is decoded, so this also catches %2e%2e and %5c.
	segments := strings.Split(strings.TrimSuffix(strings.TrimPrefix(u.Path, "/"), "/"), "/")
	for _, s := range segments {
		if s == "" || s == "." || strings.HasPrefix(s, "..") || strings.ContainsAny(s, `\%`) {
			return "", errNotAPath
		}
	}
	if !IsVersion(segments[0]) {
		segments = slices.Insert(segments, 0, "v1")
	}
	return (&url.URL{Path: "/" + strings.Join(segments, "/"), RawQuery: u.RawQuery}).String(), nil
}

// IsVersion reports whether a path segment names an API version, as v1 and v1beta do.
func IsVersion(segment string) bool {
	return len(segment) > 1 && segment[0] == 'v' && '0' <= segment[1] && segment[1] <= '9'
}
