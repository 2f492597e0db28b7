package credential

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// SignatureLife is how long AWS accepts a signed request.
	SignatureLife = 5 * time.Minute
	// travelTime is allowed for a request to reach the server.
	travelTime = 5 * time.Second

	awsTime          = "20060102T150405Z"
	bedrockKeyPrefix = "bedrock-api-key-"
)

// SendBy returns the last instant at which req should be sent, or zero if its
// credential does not say when it expires. One that seems to have expired already
// counts as not saying: our clock may be wrong, and the server will decide.
func (c *Credential) SendBy(clock func() time.Time, req *http.Request) time.Time {
	presigned := strings.Contains(req.URL.RawQuery, "X-Amz-Expires=")
	if c.expires.IsZero() && !c.signed && !presigned {
		return time.Time{}
	}
	now, expires := clock(), c.expires
	if c.signed {
		// SDKs date a signature by the server's clock when they know that ours is off.
		signedAt, err := time.Parse(awsTime, req.Header.Get("X-Amz-Date"))
		if age := now.Sub(signedAt); err != nil || age < 0 || age >= SignatureLife {
			signedAt = now
		}
		expires = earliest(expires, signedAt.Add(SignatureLife))
	}
	if presigned {
		expires = earliest(expires, presignedExpiry(req.URL.RawQuery))
	}
	if !expires.After(now) {
		return time.Time{}
	}
	left := expires.Sub(now)
	return now.Add(left - min(travelTime, left/2))
}

// tokenExpiry returns when a token says that it expires, or zero.
func tokenExpiry(token string) time.Time {
	if encoded, ok := strings.CutPrefix(token, bedrockKeyPrefix); ok {
		presigned, _ := base64.StdEncoding.DecodeString(encoded) // a damaged key has no expiry
		_, query, _ := strings.Cut(string(presigned), "?")
		return presignedExpiry(query)
	}
	if seconds := gjson.GetBytes(jwtClaims(token), "exp").Int(); seconds > 0 {
		return time.Unix(seconds, 0)
	}
	return time.Time{}
}

func presignedExpiry(rawQuery string) time.Time {
	query, _ := url.ParseQuery(rawQuery) // the sound parameters are enough
	signedAt, dateErr := time.Parse(awsTime, query.Get("X-Amz-Date"))
	seconds, lifeErr := strconv.ParseInt(query.Get("X-Amz-Expires"), 10, 32)
	if cmp.Or(dateErr, lifeErr) != nil {
		return time.Time{}
	}
	return signedAt.Add(time.Duration(seconds) * time.Second)
}

// earliest returns the earlier of two times, of which a zero one means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
