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

	"golang.org/x/sync/errgroup"
)

const (
	rowSize   = 2048
	rowTokens = 450
	apiKey    = "sk-benchmark-0123456789abcdef0123456789"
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
