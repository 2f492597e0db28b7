// Package provider is the table of what differs between providers. It is only
// a first guess: providers change their rules, gateways hide who is behind
// them, and the headers of each response have the last word.
package provider

import (
	"net/url"
	"strings"
)

// Profile is what to assume about a host until its responses say otherwise.
// The zero Profile suits a host that the table does not know.
type Profile struct {
	// AccountWide is set when one budget covers every model and endpoint.
	AccountWide bool
	// ReservesOutput is set when a request's output cap is charged on admission.
	ReservesOutput bool
}

var profiles = []struct {
	hosts   []string // a star stands for any text
	profile Profile
}{
	{[]string{"api.shisa.ai"}, Profile{AccountWide: true}},
	{[]string{
		"*.openai.azure.com", "*.openai.azure.us", "*.cognitiveservices.azure.com",
		"*.services.ai.azure.com", "*.api.cognitive.microsoft.com",
		"api.cerebras.ai",
		"bedrock-runtime*.amazonaws.com",
	}, Profile{ReservesOutput: true}},
}

// For returns the profile of a host, which may carry a port.
func For(host string) Profile {
	host = (&url.URL{Host: host}).Hostname()
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	for _, row := range profiles {
		for _, pattern := range row.hosts {
			if matches(pattern, host) {
				return row.profile
			}
		}
	}
	return Profile{}
}

// matches is on the path of every call, which path.Match is too slow for.
func matches(pattern, host string) bool {
	before, after, starred := strings.Cut(pattern, "*")
	return host == pattern || starred && strings.HasSuffix(host, after) && strings.HasPrefix(host, before)
}
