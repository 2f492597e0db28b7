// Package provider is the table of what differs between providers. It is only
// a first guess: providers change their rules, gateways hide who is behind
// them, and the headers of each response have the last word.
package provider

import (
	"net/url"
	"slices"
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

// A provider is recognised by its host or, behind a gateway, by a mark on the response.
type provider struct {
	hosts    []string // a star stands for any text
	header   string   // a header that nobody else sends, in canonical form
	envelope string   // a member of an error's body that nobody else sends
	profile  Profile
}

var (
	azure = &provider{profile: Profile{ReservesOutput: true}, header: "Azureml-Model-Session", hosts: []string{
		"*.openai.azure.com", "*.openai.azure.us", "*.cognitiveservices.azure.com",
		"*.services.ai.azure.com", "*.api.cognitive.microsoft.com",
	}}
	apiManagement = &provider{hosts: []string{"*.azure-api.net"}}
	bedrock       = &provider{hosts: []string{"bedrock-runtime*.amazonaws.com"}, profile: Profile{ReservesOutput: true}}
	cerebras      = &provider{hosts: []string{"api.cerebras.ai"}, profile: Profile{ReservesOutput: true}}
	dashScope     = &provider{hosts: []string{"*dashscope.aliyuncs.com", "dashscope-*.aliyuncs.com", "*.maas.aliyuncs.com"}}
	gitHub        = &provider{hosts: []string{"api.github.com"}, header: "X-Github-Request-Id"}
	google        = &provider{hosts: []string{"*.googleapis.com"}}
	groq          = &provider{hosts: []string{"api.groq.com"}, header: "X-Groq-Region"}
	miniMax       = &provider{hosts: []string{"api.minimax.io", "api.minimaxi.com", "api.minimax.chat"}, envelope: "base_resp"}
	mistral       = &provider{hosts: []string{"*.mistral.ai"}}
	openAI        = &provider{hosts: []string{"*api.openai.com"}}
	openRouter    = &provider{hosts: []string{"openrouter.ai"}}
	sambaNova     = &provider{hosts: []string{"api.sambanova.ai"}}
	shisa         = &provider{hosts: []string{"api.shisa.ai"}, profile: Profile{AccountWide: true}}
	together      = &provider{hosts: []string{"api.together.xyz", "api.together.ai"}}
	zhipu         = &provider{hosts: []string{"api.z.ai", "open.bigmodel.cn"}}

	providers = []*provider{
		openAI, azure, apiManagement, bedrock, cerebras, dashScope, gitHub, google, groq,
		miniMax, mistral, openRouter, sambaNova, shisa, together, zhipu,
	}
)

// For returns the profile of a host, which may carry a port.
func For(host string) Profile {
	if p := among(profiled, host); p != nil {
		return p.profile
	}
	return Profile{}
}

// AccountWide is that part of the Profile of a host in lower case. Every call asks, so
// it rules most hosts out by their start.
func AccountWide(host string) bool {
	return slices.ContainsFunc(accountWide, func(p pattern) bool { return strings.HasPrefix(host, p.before) }) && For(host).AccountWide
}

// at returns the provider at a host, or nil.
func at(host string) *provider { return among(patterns, host) }

func among(patterns []pattern, host string) *provider {
	host = (&url.URL{Host: host}).Hostname()
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	for i := range patterns {
		if p := &patterns[i]; strings.HasSuffix(host, p.after) && strings.HasPrefix(host, p.before) && (p.starred || host == p.before) {
			return p.provider
		}
	}
	return nil
}

// pattern is one of a provider's hosts, cut at its star once, since every call looks for its own.
type pattern struct {
	before, after string
	starred       bool
	provider      *provider
}

var patterns = func() (all []pattern) {
	for _, p := range providers {
		for _, host := range p.hosts {
			before, after, starred := strings.Cut(host, "*")
			all = append(all, pattern{before, after, starred, p})
		}
	}
	return all
}()

// profiled are the few patterns that have a Profile.
var profiled = slices.DeleteFunc(slices.Clone(patterns), func(p pattern) bool { return p.provider.profile == Profile{} })

var accountWide = slices.DeleteFunc(slices.Clone(patterns), func(p pattern) bool { return !p.provider.profile.AccountWide })
