// Command chat is a web service that answers promptly, or says calmly in the
// user's language when to come back. It reads OPENAI_API_KEY and OPENAI_BASE_URL.
//
//	go run ./chat
//	curl -H 'Accept-Language: ja' -d message=Hello http://127.0.0.1:8080/chat
package main

import (
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/governor"
)

var (
	address = flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	model   = flag.String("model", openai.ChatModelGPT5_4Mini, "the model to ask")
)

func main() {
	flag.Parse()
	log := zerolog.New(os.Stderr).Level(zerolog.InfoLevel).With().Timestamp().Logger()
	service, err := newService(http.DefaultTransport, log)
	if err != nil {
		log.Fatal().Err(err).Send()
	}
	http.Handle("POST /chat", service)
	server := &http.Server{Addr: *address, ReadHeaderTimeout: 10 * time.Second}
	log.Info().Str("address", *address).Msg("serving POST /chat")
	log.Fatal().Err(server.ListenAndServe()).Send()
}

type service struct {
	client openai.Client
	log    zerolog.Logger
}

func newService(network http.RoundTripper, log zerolog.Logger) (*service, error) {
	// A person is waiting, so a call that would queue for long fails at once.
	gov, err := governor.New(governor.Config{MaxWait: 5 * time.Second, Logger: log})
	if err != nil {
		return nil, err
	}
	client := openai.NewClient(
		option.WithHTTPClient(&http.Client{Transport: gov.Transport(network)}),
		option.WithMaxRetries(0), // the governor retries
	)
	return &service{client, log}, nil
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	completion, err := s.client.Chat.Completions.New(r.Context(), openai.ChatCompletionNewParams{
		Model:    *model,
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(r.FormValue("message"))},
	})
	if err != nil {
		s.apologise(w, r, governor.Classify(nil, err))
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, choice := range completion.Choices {
		fmt.Fprintln(w, choice.Message.Content)
	}
}

// apologise gives the user the message, and the log the detail.
func (s *service) apologise(w http.ResponseWriter, r *http.Request, f governor.Failure) {
	s.log.Warn().Str("kind", string(f.Kind)).Int("status", f.Status).Str("code", f.Code).Msg("no answer")
	if f.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(f.RetryAfter.Seconds()))))
	}
	status := http.StatusServiceUnavailable
	if f.Kind == governor.KindTooLarge || f.Kind == governor.KindBadRequest {
		status = http.StatusBadRequest
	}
	http.Error(w, f.Message(r.Header.Get("Accept-Language")), status)
}
