// Command shisa explains, translates and speaks each of its arguments at once.
// The three services draw on one budget, and no header reports it. It reads
// SHISA_API_KEY.
//
//	go run ./shisa -voice VOICE_ID こんにちは ありがとう
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"mime/multipart"
	"net/http"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/governor"
)

var (
	baseURL = flag.String("base-url", "https://api.shisa.ai", "where the services are")
	model   = flag.String("model", "shisa-ai/shisa-v2.1-llama3.3-70b", "the model to ask")
	voice   = flag.String("voice", "", "the id of a voice, from /tts/voices")
	rpm     = flag.Int("rpm", 0, "the account's requests a minute; without it, they are inferred from refusals")
)

func main() {
	flag.Parse()
	if err := run(context.Background(), http.DefaultTransport, flag.Args(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, network http.RoundTripper, texts []string, out io.Writer) error {
	// PerAccount is the default for api.shisa.ai. Naming it covers other hosts too.
	gov, err := governor.New(governor.Config{Scope: governor.PerAccount, Limits: governor.Limits{RPM: *rpm}})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: gov.Transport(network)}

	results := log.New(out, "", 0) // writes whole lines from many goroutines
	var calls errgroup.Group
	for _, text := range texts {
		for _, c := range []call{explain(text), translate(text), speak(text)} {
			calls.Go(func() error {
				answer, err := c.send(ctx, client)
				if err == nil {
					results.Printf("%s %q: %d bytes", c.path, text, len(answer))
				}
				return err
			})
		}
	}
	return calls.Wait()
}

type call struct {
	path, contentType string
	body              []byte
	priority          governor.Priority
}

func explain(text string) call {
	message := map[string]string{"role": "user", "content": "Explain this phrase: " + text}
	body, _ := json.Marshal(map[string]any{"model": *model, "messages": []any{message}})
	return call{"/openai/v1/chat/completions", "application/json", body, governor.Low}
}

func translate(text string) call {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for name, value := range map[string]string{"text": text, "source_lang": "ja", "target_lang": "en", "stream": "false"} {
		_ = form.WriteField(name, value) // a Buffer takes every write
	}
	form.Close()
	return call{"/translate/", form.FormDataContentType(), body.Bytes(), governor.Normal}
}

// speak goes first, because a listener notices every delay.
func speak(text string) call {
	body, _ := json.Marshal(map[string]string{"voice_id": *voice, "format": "mp3", "text": text})
	return call{"/tts", "application/json", body, governor.High}
}

func (c call) send(ctx context.Context, client *http.Client) ([]byte, error) {
	req, err := http.NewRequestWithContext(governor.WithPriority(ctx, c.priority), http.MethodPost, *baseURL+c.path, bytes.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+os.Getenv("SHISA_API_KEY"))
	req.Header.Set("Content-Type", c.contentType)
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if failure := governor.Classify(resp, nil); failure.Kind != governor.KindNone {
		return nil, fmt.Errorf("%s: %s (%s)", c.path, failure.Kind, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
