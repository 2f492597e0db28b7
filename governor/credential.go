package governor

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// keyHeaders are where APIs take a credential, in order of preference.
var keyHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Ocp-Apim-Subscription-Key", "Xi-Api-Key", "Private-Token",
}

// rotatingPrefixes mark opaque tokens that expire within hours: those of Google,
// GitHub apps, Anthropic's OAuth, AWS sessions and Bedrock's short-term keys.
var rotatingPrefixes = [...]string{"ya29.", "ghs_", "ghu_", "sk-ant-oat", "ASIA", "bedrock-api-key-"}

// credentials fingerprints the account behind a request.
type credentials struct {
	last atomic.Pointer[fingerprint] // most programs use one key
}

type fingerprint struct {
	credential, organization, project string
	account                           string
}

func (c *credentials) account(req *http.Request) string {
	f := fingerprint{credential: credentialOf(req)}
	if f.credential == "" {
		return ""
	}
	// One key may draw on several organizations or projects.
	f.organization = first(req.Header, "Openai-Organization")
	f.project = cmp.Or(first(req.Header, "Openai-Project"), first(req.Header, "X-Goog-User-Project"), googleProject(req.URL.Path))
	if last := c.last.Load(); last != nil && last.credential == f.credential && last.organization == f.organization && last.project == f.project {
		return last.account
	}
	sum := sha256.Sum256([]byte("pacer\x00" + identity(f.credential) + "\x00" + f.organization + "\x00" + f.project))
	fresh := f
	fresh.account = hex.EncodeToString(sum[:8])
	c.last.Store(&fresh)
	return fresh.account
}

func credentialOf(req *http.Request) string {
	for _, name := range keyHeaders {
		if value := first(req.Header, name); value != "" {
			return value
		}
	}
	if req.URL.RawQuery == "" {
		return ""
	}
	query := req.URL.Query()
	return cmp.Or(query.Get("key"), query.Get("api_key"), query.Get("api-key"))
}

// identity returns the part of a credential that stays the same when it is
// renewed or a request is signed with it.
func identity(credential string) string {
	scheme, token, hasScheme := strings.Cut(credential, " ")
	if token = strings.TrimSpace(token); !hasScheme {
		token = scheme
	}
	if _, after, signed := strings.Cut(token, "Credential="); signed {
		token = after[:strings.IndexAny(after+"/", "/&,")] // AWS and Azure: the key's id
	} else if hasScheme && strings.Contains(strings.ToLower(credential), "signature") {
		return scheme
	}
	for _, prefix := range rotatingPrefixes {
		if strings.HasPrefix(token, prefix) {
			return prefix
		}
	}
	if parts := strings.SplitN(token, ".", 4); len(parts) == 3 && strings.HasPrefix(token, "eyJ") {
		claims, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		who := "jwt"
		for _, claim := range gjson.GetManyBytes(claims, "iss", "sub", "oid", "client_id", "api_key") {
			who += "\x00" + claim.Raw
		}
		return who
	}
	return token
}

func googleProject(path string) string {
	_, after, _ := strings.Cut(path, "/projects/")
	project, rest, _ := strings.Cut(after, "/")
	if !strings.HasPrefix(rest, "locations/") {
		return ""
	}
	return project
}

// first is Header.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
