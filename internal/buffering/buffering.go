// Package buffering says which request bodies the governor keeps in memory. The
// proxy must know too, so that none of them escapes its budget.
package buffering

import (
	"net/http"
	"strings"
)

// MaxBody is the largest body that is kept.
const MaxBody = 32 << 20

// Wanted reports whether req's body may be JSON of at most [MaxBody] bytes.
func Wanted(req *http.Request) bool {
	if req.ContentLength > MaxBody {
		return false
	}
	media, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	switch media = strings.ToLower(strings.TrimSpace(media)); media {
	case "", "text/plain", "application/x-www-form-urlencoded":
		// curl and fetch label JSON so by default. Without a length it may be a live stream.
		return req.ContentLength > 0
	}
	return media == "application/json" || strings.HasSuffix(media, "+json")
}
