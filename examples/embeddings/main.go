// Command embeddings embeds every line of its input, many lines to a request, and
// prints each with its vector. It reads OPENAI_API_KEY and OPENAI_BASE_URL.
//
//	go run ./embeddings < sentences.txt
package main

import (
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/pacer/pacer/governor"
)

// batchSize texts cost one request. Their tokens must fit the token limit together.
const batchSize = 100

var model = flag.String("model", openai.EmbeddingModelTextEmbedding3Small, "the model to use")

type embedded struct {
	Text   string    `json:"text"`
	Vector []float64 `json:"vector"`
}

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
	input, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	texts := strings.FieldsFunc(string(input), func(r rune) bool { return r == '\n' || r == '\r' })

	results := json.NewEncoder(out)
	for batch := range slices.Chunk(texts, batchSize) {
		resp, err := client.Embeddings.New(ctx, openai.EmbeddingNewParams{
			Model: *model,
			Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: batch},
		})
		if err != nil {
			return err
		}
		for _, item := range resp.Data {
			if err := results.Encode(embedded{batch[item.Index], item.Embedding}); err != nil {
				return err
			}
		}
	}
	return nil
}
