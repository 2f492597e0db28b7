package governortest

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

const (
	maxBody    = 32 << 20 // as at Anthropic
	maxNesting = 8        // real prompts hold text no deeper
	imageCost  = 765      // tokens, whatever the image's size
)

// An endpoint is one of the APIs, named by the end of its path.
type endpoint string

const (
	chat       endpoint = "/chat/completions"
	responses  endpoint = "/responses"
	embeddings endpoint = "/embeddings"
	messages   endpoint = "/messages"
)

// A digest identifies some bytes by their length and checksum.
type digest uint64

func digestOf(salt string, b []byte) digest {
	return digest(len(b))<<32 | digest(crc32.Update(crc32.ChecksumIEEE([]byte(salt)), crc32.IEEETable, b))
}

// A request is what a body asks for. It is parsed once however often it is sent.
type request struct {
	digest   digest
	endpoint endpoint
	invalid  *Fault

	model       string
	stream      bool
	streamUsage bool
	maxTokens   int

	items      int // messages, or texts to embed
	textBytes  int
	toolBytes  int
	images     int
	cacheBytes int    // text up to the last cache_control mark
	cacheKey   digest // of that text

	attempts int // guarded by Server.mu
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// read consumes r's body, and returns its meaning and how often it has been sent.
func (s *Server) read(r *http.Request) (*request, int, error) {
	buf := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buf)
	buf.Reset()
	if r.Body != nil {
		defer r.Body.Close()
		if _, err := buf.ReadFrom(io.LimitReader(r.Body, maxBody+1)); err != nil {
			return nil, 0, err
		}
	}
	d := digestOf(r.Method+r.URL.Path, buf.Bytes())

	s.mu.Lock()
	defer s.mu.Unlock()
	req := s.requests[d]
	if req == nil {
		req = parse(r.Method, r.URL.Path, buf.String())
		req.digest = d
		s.requests[d] = req
	}
	req.attempts++
	return req, req.attempts, nil
}

func parse(method, path, body string) *request {
	req := &request{}
	for _, e := range []endpoint{chat, responses, embeddings, messages} {
		if strings.HasSuffix(path, string(e)) {
			req.endpoint = e
		}
	}
	switch trimmed := strings.TrimSpace(body); {
	case req.endpoint == "" || method != http.MethodPost:
		req.invalid = &Fault{Status: http.StatusNotFound, Message: "Unknown endpoint."}
	case len(body) > maxBody:
		req.invalid = &Fault{Status: http.StatusRequestEntityTooLarge}
	case !strings.HasPrefix(trimmed, "{") || !strings.HasSuffix(trimmed, "}"):
		req.invalid = &Fault{Status: http.StatusBadRequest, Message: "The body is not a JSON object."}
	default:
		req.readFields(gjson.Parse(body))
		if req.model == "" {
			req.invalid = &Fault{Status: http.StatusBadRequest, Message: "You must provide a model."}
		}
	}
	return req
}

func (req *request) readFields(body gjson.Result) {
	var system, prompt gjson.Result
	for key, value := range body.ForEach {
		switch key.Str {
		case "model":
			req.model = strings.Clone(value.Str) // lets go of the body
		case "stream":
			req.stream = value.Bool() && req.endpoint != embeddings
		case "stream_options":
			req.streamUsage = value.Get("include_usage").Bool()
		case "max_tokens", "max_completion_tokens", "max_output_tokens":
			req.maxTokens = int(min(max(value.Int(), 0), 1<<30))
		case "tools":
			req.toolBytes = len(value.Raw)
		case "system", "instructions":
			system = value
		case "messages", "input":
			prompt = value
		}
	}
	w := textWalker{request: req, hash: strings.Contains(body.Raw, "cache_control")}
	w.walk(system, 0)
	for _, item := range prompt.ForEach {
		req.items++
		w.walk(item, 0)
	}
}

// A textWalker adds up the text and images of a prompt, in the order they are read.
type textWalker struct {
	*request
	hash bool // whether a cache mark may follow
	sum  uint32
}

func (w *textWalker) walk(v gjson.Result, depth int) {
	if v.Type == gjson.String {
		w.textBytes += len(v.Str)
		if w.hash {
			w.sum = crc32.Update(w.sum, crc32.IEEETable, []byte(v.Str))
		}
	}
	if v.Type != gjson.JSON || depth > maxNesting {
		return
	}
	marked := false
	for key, value := range v.ForEach {
		switch key.Str {
		case "", "content", "text", "output", "arguments": // "" is an array's element
			w.walk(value, depth+1)
		case "image_url", "source":
			w.images++
		case "cache_control":
			marked = true
		}
	}
	if marked {
		w.cacheBytes, w.cacheKey = w.textBytes, digest(w.textBytes)<<32|digest(w.sum)
	}
}

// tokens counts size bytes of the text d as the provider's tokenizer would.
func (s *Server) tokens(d digest, size int) int {
	noise := 0.85 + 0.3*s.random(d, useTokenizer).Float64()
	return int(float64(size)/(s.cfg.BytesPerToken*noise) + 0.5)
}

// The uses of a request's randomness, other than the network delays of each attempt.
const (
	useTokenizer = -1 - iota
	useAnswer
)

// measure fills in the token counts of a call. cached is whether its marked
// prefix is in the cache; it returns that prefix's size in tokens.
func (s *Server) measure(req *request, call *Call, cached bool) (prefix int) {
	const perMessage, responsesOverhead = 3, 19
	random := s.random(req.digest, useAnswer)
	prefix = s.tokens(req.cacheKey, req.cacheBytes)
	call.Model, call.Stream, call.MaxTokens = req.model, req.stream, req.maxTokens
	call.Input = prefix + s.tokens(req.digest, req.textBytes-req.cacheBytes+req.toolBytes) + imageCost*req.images
	if cached {
		call.Cached = prefix
	}
	if req.endpoint != embeddings {
		call.Input += perMessage * req.items
		call.Output = max(1, int(float64(s.cfg.OutputTokens)*(0.5+random.Float64())+0.5))
		call.Output = min(call.Output, cmp.Or(req.maxTokens, call.Output))
	}
	switch {
	case s.cfg.Provider == Anthropic:
		call.Estimate = int(float64(call.Input-call.Cached) * (0.95 + 0.1*random.Float64()))
	case req.endpoint == responses:
		call.Estimate = call.Input + responsesOverhead
	case req.endpoint == embeddings:
		call.Estimate = req.textBytes / 4
	default:
		call.Estimate = req.textBytes/4 + req.items + imageCost*req.images
	}
	return prefix
}
