package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	rowSize = 2048
	apiKey  = "sk-benchmark-0123456789abcdef0123456789"

	answer = `{"id":"chatcmpl-1","object":"chat.completion","created":1767225600,"model":"bench-model",` +
		`"choices":[{"index":0,"message":{"role":"assistant","content":"The review is positive, with one complaint about delivery."},"finish_reason":"stop"}],` +
		`"usage":{"prompt_tokens":450,"completion_tokens":12,"total_tokens":462}}`
)

// writeRequests makes a file of OpenAI Batch rows, no two alike.
func writeRequests(path string, rows int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	const tail = `"}]}}` + "\n"
	review := strings.Repeat(`The kettle boils quickly and pours well, though the \"two-day\" delivery took most of a week.\n`, 15)
	w := bufio.NewWriter(file)
	for i := range rows {
		n, _ := fmt.Fprintf(w, `{"custom_id":"review-%d","method":"POST","url":"/v1/chat/completions","body":{"model":"bench-model","max_tokens":64,`+
			`"messages":[{"role":"system","content":"Classify the review."},{"role":"user","content":"Review %[1]d: %s`, i, review)
		_, _ = w.WriteString(strings.Repeat("Good value. ", rowSize/12)[:rowSize-n-len(tail)] + tail) // Flush reports errors
	}
	return errors.Join(w.Flush(), file.Sync(), file.Close())
}

// provider answers at once, and reports limits that never bind.
type provider struct{ calls atomic.Int64 }

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	p.calls.Add(1)
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("X-Request-Id", "req_0123456789abcdef")
	h.Set("X-Ratelimit-Limit-Requests", "100000000")
	h.Set("X-Ratelimit-Remaining-Requests", "99999999")
	h.Set("X-Ratelimit-Reset-Requests", "0s")
	h.Set("X-Ratelimit-Limit-Tokens", "100000000000")
	h.Set("X-Ratelimit-Remaining-Tokens", "99999999500")
	h.Set("X-Ratelimit-Reset-Tokens", "0s")
	_, _ = io.WriteString(w, answer)
}

// bareLoop is the least that does the job: workers decode a row, post its body and
// append the answer to a buffered file. It has no limits, retries or resume.
func bareLoop(url, in, out string, concurrency int) error {
	requests, err := os.Open(in)
	if err != nil {
		return err
	}
	defer requests.Close()
	results, err := os.Create(out)
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: concurrency}}
	scanner, w := bufio.NewScanner(bufio.NewReaderSize(requests, 1<<20)), bufio.NewWriterSize(results, 1<<16)
	var mu sync.Mutex
	// exchange writes one result and returns the next row, or nil at the end.
	exchange := func(result []byte) []byte {
		mu.Lock()
		defer mu.Unlock()
		_, _ = w.Write(result) // Flush reports errors
		if !scanner.Scan() {
			return nil
		}
		return bytes.Clone(scanner.Bytes())
	}
	workers, ctx := errgroup.WithContext(context.Background())
	for range concurrency {
		workers.Go(func() error {
			for line := exchange(nil); line != nil && ctx.Err() == nil; {
				result, err := post(client, url, line)
				if err != nil {
					return err
				}
				line = exchange(result)
			}
			return nil
		})
	}
	return errors.Join(workers.Wait(), scanner.Err(), w.Flush(), results.Close())
}

func post(client *http.Client, url string, line []byte) (result []byte, err error) {
	var row struct {
		ID   string          `json:"custom_id"`
		URL  string          `json:"url"`
		Body json.RawMessage `json:"body"`
	}
	if err := json.Unmarshal(line, &row); err != nil {
		return nil, err
	}
	req, err := http.NewRequest(http.MethodPost, url+row.URL, bytes.NewReader(row.Body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer "+apiKey)
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Appendf(nil, `{"custom_id":%q,"response":{"status_code":%d,"body":%s}}`+"\n", row.ID, resp.StatusCode, body), err
}
