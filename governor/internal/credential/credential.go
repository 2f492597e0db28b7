// Package credential reads whose account a request draws on, and how long its
// credential will be accepted.
package credential

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/tidwall/gjson"
)

// keyHeaders are where APIs take a credential.
var keyHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Ocp-Apim-Subscription-Key", "Xi-Api-Key", "Private-Token",
}

// rotatingPrefixes mark opaque tokens that expire within hours: those of Google,
// GitHub apps, Anthropic's OAuth and Bedrock's short-term keys.
var rotatingPrefixes = [...]string{"ya29.", "ghs_", "ghu_", "sk-ant-oat", bedrockKeyPrefix}

// awsSessionPrefix starts the id of a temporary AWS key.
const awsSessionPrefix = "ASIA"

// maxLeases bounds the short-lived tokens that are followed at once.
const maxLeases = 1024

// Credential is what a request's keys, tokens and signature show.
type Credential struct {
	// Account is a digest of whose limits the request draws on, or "" without a credential.
	Account string
	// Lease is nil unless a token is short-lived and does not say when it expires.
	Lease *Lease

	caller  caller
	holder  uint64
	expires time.Time // zero if no token says
	signed  bool      // for AWS
}

// Reader reads requests' credentials. It is safe for concurrent use, and the zero
// value is ready.
type Reader struct {
	last atomic.Pointer[Credential] // most programs use one key

	mu     sync.Mutex
	leases *simplelru.LRU[[sha256.Size]byte, *Lease]
}

// caller is all that a request says about whose limits it draws on.
type caller struct {
	// keys has a place for each of keyHeaders, and one for the query. All count,
	// since a gateway's token may travel beside the provider's key.
	keys [len(keyHeaders) + 1]string
	// One key may draw on several organizations or projects.
	organization, project string
}

// Read returns req's credential, which the caller must not change.
func (r *Reader) Read(req *http.Request) *Credential {
	who := callerOf(req)
	if last := r.last.Load(); last != nil && last.caller == who {
		return last
	}
	c := &Credential{Account: who.account(), caller: who}
	for _, key := range who.keys {
		token := key[strings.LastIndexByte(strings.TrimRight(key, " "), ' ')+1:]
		expires := tokenExpiry(token)
		c.expires, c.signed = earliest(c.expires, expires), c.signed || strings.HasPrefix(key, "AWS4-")
		if rotatingPrefix(token) != "" {
			c.holder += digest(token)
		} else if strings.Contains(key, "Credential="+awsSessionPrefix) {
			_, id, _ := strings.Cut(key, "Credential=")
			id, _, _ = strings.Cut(id, "/")
			c.holder += digest(id)
		}
		if expires.IsZero() && rotatingPrefix(token) != "" {
			c.Lease = r.lease(token)
		}
	}
	r.last.Store(c)
	return c
}

func (r *Reader) lease(token string) *Lease {
	sum := sha256.Sum256([]byte(token))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leases == nil {
		r.leases, _ = simplelru.NewLRU[[sha256.Size]byte, *Lease](maxLeases, nil) // the size is valid
	}
	lease, ok := r.leases.Get(sum)
	if !ok {
		lease = new(Lease)
		r.leases.Add(sum, lease)
	}
	return lease
}

func callerOf(req *http.Request) caller {
	var who caller
	// A search for each name is quicker than a pass over the map, and ends once no header is left.
	left := len(req.Header)
	take := func(name string) string {
		if left > 0 {
			if values := req.Header[name]; len(values) > 0 {
				left--
				return values[0]
			}
		}
		return ""
	}
	take("Content-Type") // often the only one beside the key
	for i, name := range &keyHeaders {
		who.keys[i] = take(name)
	}
	who.organization = take("Openai-Organization")
	who.project = cmp.Or(take("Openai-Project"), take("Anthropic-Workspace-Id"), take("X-Goog-User-Project"), googleProject(req.URL.Path))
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
	return cmp.Or(rotatingPrefix(token), jwtSubject(token), token)
}

func rotatingPrefix(token string) string {
	for _, prefix := range rotatingPrefixes {
		if strings.HasPrefix(token, prefix) {
			return prefix
		}
	}
	return ""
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
	claims := jwtClaims(token)
	if !gjson.GetBytes(claims, "exp").Exists() {
		return ""
	}
	who := "jwt"
	for _, claim := range gjson.GetManyBytes(claims, "iss", "sub", "oid", "client_id", "api_key") {
		who += "\x00" + claim.Raw
	}
	return who
}

// jwtClaims returns nil for a token that is no JWT, or is damaged.
func jwtClaims(token string) []byte {
	if !strings.HasPrefix(token, "eyJ") || strings.Count(token, ".") != 2 {
		return nil
	}
	claims, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(strings.Split(token, ".")[1], "="))
	return claims
}

func googleProject(path string) string {
	_, after, _ := strings.Cut(path, "/projects/")
	project, rest, _ := strings.Cut(after, "/")
	if !strings.HasPrefix(rest, "locations/") {
		return ""
	}
	return project
}
