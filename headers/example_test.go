package headers_test

import (
	"fmt"
	"net/http"
	"time"

	"github.com/pacer/pacer/headers"
)

// A placeholder such as -1 is unknown, and not a spent limit.
func ExampleParse() {
	h := http.Header{}
	h.Set("X-RateLimit-Limit-Requests", "500")
	h.Set("X-RateLimit-Remaining-Requests", "499")
	h.Set("X-RateLimit-Reset-Requests", "120ms")
	h.Set("X-RateLimit-Limit-Tokens", "30000")
	h.Set("X-RateLimit-Remaining-Tokens", "-1")

	for _, l := range headers.Parse(h, time.Now()).Limits {
		if l.Remaining.Known {
			fmt.Printf("%s: %v of %v left, reset in %v\n", l.Name, l.Remaining.Value, l.Limit.Value, l.Reset.Value)
		} else {
			fmt.Printf("%s: a limit of %v\n", l.Name, l.Limit.Value)
		}
	}
	// Output:
	// requests: 499 of 500 left, reset in 120ms
	// tokens: a limit of 30000
}
