// Package baseurl reads the addresses of APIs, as users give them.
package baseurl

import (
	"cmp"
	"errors"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Parse parses a base URL. Its errors follow the name of a setting, and never
// quote the text, which may contain a password.
func Parse(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("is not a valid URL that starts with http:// or https://")
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16); err != nil {
		return nil, errors.New("has a port above 65535")
	}
	return u, nil
}

// Origin returns only the scheme, host and port of u, which are safe to show.
func Origin(u *url.URL) *url.URL {
	return &url.URL{Scheme: u.Scheme, Host: u.Host}
}

// IsLoopback reports whether host, which has no port, is localhost or a
// loopback address.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
