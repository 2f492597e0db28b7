package credential

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"
)

func accountOf(c *Reader, header, query string) string {
	return c.Read(requestWith(header, query)).Account
}

// requestWith takes headers as "Name: value | Name: value".
func requestWith(header, query string) *http.Request {
	req := &http.Request{Header: http.Header{}, URL: &url.URL{RawQuery: query}}
	for field := range strings.SplitSeq(header, " | ") {
		name, value, _ := strings.Cut(field, ": ")
		req.Header.Set(name, value)
	}
	return req
}

func jwtHeader(claims string) string {
	return "Authorization: Bearer eyJhbGciOiJSUzI1NiJ9." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
}

func awsHeader(keyID string) string {
	return "Authorization: AWS4-HMAC-SHA256 Credential=" + keyID + "/20260101/us-east-1/bedrock/aws4_request, Signature=" + keyID
}

var credentialPairs = []struct {
	name, a, b string
	same       bool
}{
	{"one key in either header", "X-Api-Key: a", "Authorization: Bearer a", true},
	{"one key in both headers", "X-Api-Key: a", "X-Api-Key: a | Authorization: Bearer a", true},
	{"an empty token beside a key", "Api-Key: a", "Api-Key: a | Authorization: Bearer ", true},
	{"a key with a stray space", "X-Api-Key: a ", "X-Api-Key: a", true},
	{"a renewed token beside a key", "Authorization: Bearer ya29.a | Api-Key: k", "Authorization: Bearer ya29.b | Api-Key: k", true},
	{"a renewed Anthropic token", "Authorization: Bearer sk-ant-oat01-a", "Authorization: Bearer sk-ant-oat01-b", true},
	{"a renewed JWT", jwtHeader(`{"sub":"a","exp":1,"jti":"x"}`), jwtHeader(`{"sub":"a","exp":2,"jti":"y"}`), true},
	{"a renewed AWS session", awsHeader("ASIAONE"), awsHeader("ASIATWO"), true},
	{"a signature of another kind", `Authorization: OAuth oauth_signature="a"`, `Authorization: OAuth oauth_signature="b"`, true},

	{"two keys behind one gateway token", "Authorization: Bearer g | X-Api-Key: a", "Authorization: Bearer g | X-Api-Key: b", false},
	{"two keys with stray spaces", "X-Api-Key: a ", "X-Api-Key: b ", false},
	{"two keys that mention a signature", "Authorization: Bearer signature-a", "Authorization: Bearer signature-b", false},
	{"two keys that start like an AWS session", "X-Api-Key: ASIA-a", "X-Api-Key: ASIA-b", false},
	{"two keys in the form of a JWT", jwtHeader(`{"iss":"p","GroupID":"1"}`), jwtHeader(`{"iss":"p","GroupID":"2"}`), false},
	{"two subjects", jwtHeader(`{"sub":"a","exp":1}`), jwtHeader(`{"sub":"b","exp":1}`), false},
	{"two AWS keys", awsHeader("AKIAONE"), awsHeader("AKIATWO"), false},
	{"two projects", "Authorization: Bearer a | OpenAI-Project: 1", "Authorization: Bearer a | OpenAI-Project: 2", false},
	{"two workspaces", "X-Api-Key: a | anthropic-workspace-id: 1", "X-Api-Key: a | anthropic-workspace-id: 2", false},
}

func TestWhichCredentialsAreOneAccount(t *testing.T) {
	var c Reader
	for _, tt := range credentialPairs {
		if a, b := accountOf(&c, tt.a, ""), accountOf(&c, tt.b, ""); a == "" || b == "" || (a == b) != tt.same {
			t.Errorf("%s: accounts %q and %q", tt.name, a, b)
		}
	}
	if inQuery, inHeader := accountOf(&c, "", "alt=sse&key=a"), accountOf(&c, "X-Goog-Api-Key: a", ""); inQuery != inHeader {
		t.Errorf("one key is %q in the query and %q in a header", inQuery, inHeader)
	}
	if got := accountOf(&c, "OpenAI-Project: 1", "api-version=1"); got != "" {
		t.Errorf("no credential gave the account %q", got)
	}
}

func FuzzAccount(f *testing.F) {
	for _, tt := range credentialPairs {
		f.Add(tt.a, tt.b, "key=a")
	}
	digestOrNone := regexp.MustCompile(`^([0-9a-f]{16})?$`)
	f.Fuzz(func(t *testing.T, earlier, header, query string) {
		var used, fresh Reader
		accountOf(&used, earlier, query)
		got := accountOf(&used, header, query)
		if want := accountOf(&fresh, header, query); got != want || !digestOrNone.MatchString(got) {
			t.Fatalf("account %q after another request, and %q alone", got, want)
		}
	})
}

func TestEveryKeyHeaderTellsAccountsApart(t *testing.T) {
	for _, name := range keyHeaders {
		var c Reader
		if accountOf(&c, name+": a", "") == accountOf(&c, name+": b", "") {
			t.Errorf("%s is ignored; is it in canonical form?", name)
		}
	}
}

func TestWhenARequestMustBeSent(t *testing.T) {
	const never, signed = 0, 295 * time.Second
	now := time.Unix(946684800, 0) // the start of 2000
	presigned := "X-Amz-Date=20000101T000000Z&X-Amz-Expires=60"
	for _, tt := range []struct {
		name, header, query string
		want                time.Duration
	}{
		{"a key", "X-Api-Key: a", "", never},
		{"an opaque token", "Authorization: Bearer ya29.a", "", never},
		{"a JWT", jwtHeader(`{"exp":946685400}`), "", 595 * time.Second},
		{"a JWT that is nearly over", jwtHeader(`{"exp":946684804}`), "", 2 * time.Second},
		{"a JWT that seems over", jwtHeader(`{"exp":946684700}`), "", never},
		{"a JWT that lasts", jwtHeader(`{"sub":"a"}`), "", never},
		{"a signature", awsHeader("AKIA") + " | X-Amz-Date: 19991231T235900Z", "", signed - time.Minute},
		{"a signature by a slow clock", awsHeader("AKIA") + " | X-Amz-Date: 19991231T230000Z", "", signed},
		{"a signature by a fast clock", awsHeader("AKIA") + " | X-Amz-Date: 20000101T010000Z", "", signed},
		{"a signed URL", "", presigned, 55 * time.Second},
		{"Bedrock's short-term key", "Authorization: Bearer bedrock-api-key-" + base64.StdEncoding.EncodeToString([]byte("host/?"+presigned)), "", 55 * time.Second},
	} {
		req := requestWith(tt.header, tt.query)
		got := new(Reader).Read(req).SendBy(func() time.Time { return now }, req)
		if got.IsZero() != (tt.want == never) || !got.IsZero() && got.Sub(now) != tt.want {
			t.Errorf("%s: send by %v, want in %v", tt.name, got, tt.want)
		}
	}
}
