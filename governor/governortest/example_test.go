package governortest_test

import (
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/pacer/pacer/governor/governortest"
)

// Without a governor, the second call finds the limit spent.
func Example() {
	api := governortest.New(governortest.Config{Limits: governortest.Limits{RPM: 1}, OutputTokens: 1})
	client := &http.Client{Transport: api.Transport()}

	for range 2 {
		resp, err := client.Post("https://api.test/v1/responses", "application/json",
			strings.NewReader(`{"model": "small", "input": "Hello"}`))
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	fmt.Println(api.Stats().Refused, "refused")
	// Output:
	// 200 OK
	// 429 Too Many Requests
	// 1 refused
}

// A script fails the first attempt at each request, and lets its retry through.
func ExampleFault() {
	api := governortest.New(governortest.Config{OutputTokens: 1, Script: func(call *governortest.Call) {
		if call.Attempt == 1 {
			call.Fault = &governortest.Fault{Status: http.StatusServiceUnavailable, RetryAfter: 2 * time.Second}
		}
	}})
	client := &http.Client{Transport: api.Transport()}

	for range 2 {
		resp, err := client.Post("https://api.test/v1/responses", "application/json",
			strings.NewReader(`{"model": "small", "input": "Hello"}`))
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status, resp.Header.Values("Retry-After"))
	}
	// Output:
	// 503 Service Unavailable [2]
	// 200 OK []
}
