// Command anthropic streams an answer to each of its arguments with
// anthropic-sdk-go. It reads ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL.
//
//	go run ./anthropic "Why is the sky blue?" "Why is the sea salty?"
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/pacer/pacer/governor"
)

var model = flag.String("model", anthropic.ModelClaudeHaiku5_5, "the model to ask")

func main() {
	flag.Parse()
	if err := run(context.Background(), http.DefaultTransport, flag.Args(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, network http.RoundTripper, questions []string, out io.Writer) error {
	gov, err := governor.New(governor.Config{})
	if err != nil {
		return err
	}
	client := anthropic.NewClient(
		option.WithHTTPClient(&http.Client{Transport: gov.Transport(network)}),
		option.WithMaxRetries(0), // the governor retries
	)
	for _, question := range questions {
		if err := answer(ctx, &client, question, out); err != nil {
			return err
		}
	}
	// The governor has read the usage from the streams as they passed.
	counts := gov.Snapshot().Counts
	_, err = fmt.Fprintf(out, "%d tokens in, %d out\n", counts.InputTokens, counts.OutputTokens)
	return err
}

func answer(ctx context.Context, client *anthropic.Client, question string, out io.Writer) error {
	stream := client.Messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model:     *model,
		MaxTokens: 1024,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
	})
	defer stream.Close()
	for stream.Next() {
		fmt.Fprint(out, stream.Current().Delta.Text)
	}
	fmt.Fprint(out, "\n\n")
	return stream.Err()
}
