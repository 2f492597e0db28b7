package governor

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// keyHeaders are where APIs take a credential.
var keyHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Ocp-Apim-Subscription-Key", "Xi-Api-Key", "Private-Token",
}

// rotatingPrefixes mark opaque tokens that expire within hours: those of Google,
// GitHub apps, Anthropic's OAuth and Bedrock's short-term keys.
var rotatingPrefixes = [...]string{"ya29.", "ghs_", "ghu_", "sk-ant-oat", "bedrock-api-key-"}

// awsSessionPrefix starts the id of a temporary AWS key.
const awsSessionPrefix = "ASIA"

// credentials fingerprints the account behind a request.
type credentials struct {
	last atomic.Pointer[fingerprint] // most programs use one key
}

type fingerprint struct {
	caller  caller
	account string
}

// caller is all that a request says about whose limits it draws on.
type caller struct {
	// keys has a place for each of keyHeaders, and one for the query. All count,
	// since a gateway's token may travel beside the provider's key.
	keys [len(keyHeaders) + 1]string
	// One key may draw on several organizations or projects.
	organization, project string
}

func (c *credentials) account(req *http.Request) string {
	who := callerOf(req)
	if last := c.last.Load(); last != nil && last.caller == who {
		return last.account
	}
	fresh := &fingerprint{who, who.account()}
	c.last.Store(fresh)
	return fresh.account
}

func callerOf(req *http.Request) caller {
	h := req.Header
	who := caller{
		organization: first(h, "Openai-Organization"),
		project: cmp.Or(first(h, "Openai-Project"), first(h, "Anthropic-Workspace-Id"),
			first(h, "X-Goog-User-Project"), googleProject(req.URL.Path)),
	}
	for i, name := range keyHeaders {
		who.keys[i] = first(h, name)
	}
	if strings.Contains(req.URL.RawQuery, "key=") {
		query := req.URL.Query()
		who.keys[len(keyHeaders)] = cmp.Or(query.Get("key"), query.Get("api_key"), query.Get("api-key"))
	}
	return who
}

// account returns a digest that does not depend on where a key was put, or ""
// without a credential.
func (c *caller) account() string {
	var identities []string
	for _, key := range c.keys {
		if id := identity(key); id != "" {
			identities = append(identities, id)
		}
	}
	if identities == nil {
		return ""
	}
	slices.Sort(identities)
	who := strings.Join(slices.Compact(identities), "\x00")
	sum := sha256.Sum256([]byte("pacer\x00" + who + "\x00" + c.organization + "\x00" + c.project))
	return hex.EncodeToString(sum[:8])
}

// identity returns the part of a credential that stays the same when it is
// renewed or a request is signed with it.
func identity(credential string) string {
	scheme, token, hasScheme := strings.Cut(strings.TrimSpace(credential), " ")
	switch token = strings.TrimSpace(token); {
	case strings.EqualFold(scheme, "Bearer"):
	case !hasScheme:
		token = scheme
	case strings.Contains(strings.ToLower(token), "signature="):
		return cmp.Or(signingKeyID(token), scheme)
	}
	for _, prefix := range rotatingPrefixes {
		if strings.HasPrefix(token, prefix) {
			return prefix
		}
	}
	return cmp.Or(jwtSubject(token), token)
}

// signingKeyID finds the key's id in a signature of the kind that AWS and Azure use.
func signingKeyID(signature string) string {
	_, id, _ := strings.Cut(signature, "Credential=")
	if strings.HasPrefix(id, awsSessionPrefix) {
		return awsSessionPrefix
	}
	return id[:strings.IndexAny(id+"/", "/&,")]
}

// jwtSubject says whom an expiring JWT was issued to. It returns "" for any other
// token: a JWT that never expires is an API key, and may name no subject.
func jwtSubject(token string) string {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 || !strings.HasPrefix(token, "eyJ") {
		return ""
	}
	claims, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")) // a damaged token has no claims
	if !gjson.GetBytes(claims, "exp").Exists() {
		return ""
	}
	who := "jwt"
	for _, claim := range gjson.GetManyBytes(claims, "iss", "sub", "oid", "client_id", "api_key") {
		who += "\x00" + claim.Raw
	}
	return who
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
