// Command openai answers every line of its input at once with openai-go, as fast
// as the account's limits allow. It reads OPENAI_API_KEY and OPENAI_BASE_URL.
//
//	go run ./openai < questions.txt
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/governor"
)

var model = flag.String("model", openai.ChatModelGPT5_4Mini, "the model to ask")

func main() {
	flag.Parse()
	if err := run(context.Background(), http.DefaultTransport, os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, network http.RoundTripper, in io.Reader, out io.Writer) error {
	gov, err := governor.New(governor.Config{})
	if err != nil {
		return err
	}
	client := openai.NewClient(
		option.WithHTTPClient(&http.Client{Transport: gov.Transport(network)}),
		option.WithMaxRetries(0), // the governor retries
	)

	answers := log.New(out, "", 0) // writes whole lines from many goroutines
	var calls errgroup.Group
	questions := bufio.NewScanner(in)
	for line := 1; questions.Scan(); line++ {
		question := questions.Text()
		if question == "" {
			continue
		}
		calls.Go(func() error {
			completion, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
				Model:    *model,
				Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
			})
			if err != nil {
				return fmt.Errorf("line %d: %w", line, err)
			}
			for _, choice := range completion.Choices {
				answers.Printf("%q\t%q", question, choice.Message.Content)
			}
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	return questions.Err()
}
