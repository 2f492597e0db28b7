package proxy

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/baseurl"
)

// NewTransport returns the transport that belongs under the governor. It sets no
// limit on the time to answer: a call that was sent may be billed, so only its
// client may end it.
func NewTransport() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.DisableCompression = true // or it would ask for gzip, and unpack the answer
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 1024
	return t
}

// targetURL puts the path and query of r, as the client spelled them, after
// those of upstream.
func targetURL(upstream *url.URL, r *http.Request) *url.URL {
	target := baseurl.Origin(upstream)
	target.RawQuery, target.ForceQuery = r.URL.RawQuery, r.URL.ForceQuery
	if upstream.RawQuery != "" {
		target.RawQuery = upstream.RawQuery
		if r.URL.RawQuery != "" {
			target.RawQuery += "&" + r.URL.RawQuery
		}
	}
	if r.URL.Path == "*" {
		target.Path = "*"
		return target
	}

	// RawPath is set only where the client's spelling differs from Go's.
	path := r.URL.RawPath
	if path == "" {
		path = r.URL.EscapedPath()
	}
	base := strings.TrimSuffix(upstream.EscapedPath(), "/")
	decodedBase, _ := url.PathUnescape(base) // EscapedPath is always well formed
	target.Path, target.RawPath = decodedBase+r.URL.Path, base+path

	// net/url insists on escaping characters such as "|", except in Opaque. There,
	// though, a leading "//" would name a host.
	if target.EscapedPath() != target.RawPath && !strings.HasPrefix(target.RawPath, "//") {
		target.Opaque = target.RawPath
	}
	return target
}
