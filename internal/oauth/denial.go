package oauth

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// The error codes that change what happens next.
const (
	errInvalidClient = "invalid_client"
	errInvalidGrant  = "invalid_grant"
	errPending       = "authorization_pending"
	errSlowDown      = "slow_down"
)

// A denial is an issuer's own account of why it said no.
type denial struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func denialIn(body []byte) (d denial) {
	_ = json.Unmarshal(body, &d) // without one, the status is all that is known
	return d
}

// A denied error keeps the code, and has only text that is fit to show.
type denied struct {
	code, text string
	status     int
	// lacksField is set if the issuer misses a parameter that names the client.
	lacksField bool
}

func (d *denied) Error() string { return d.text }

func errorCode(err error) string {
	if d, ok := errors.AsType[*denied](err); ok {
		return d.code
	}
	return ""
}

// mayBeAboutClient reports whether the issuer may have refused only because it did not find the secret.
// Issuers give that many codes, but they do not ask a client that they have refused to wait.
func mayBeAboutClient(err error) bool {
	code := errorCode(err)
	return isFinal(err) && code != errPending && code != errSlowDown
}

// isAboutClient reports whether the issuer says that it does not know the client, or has not found its secret.
func isAboutClient(err error) bool {
	d, ok := errors.AsType[*denied](err)
	return ok && isFinal(err) && (d.code == errInvalidClient || d.status == http.StatusUnauthorized && d.code != errInvalidGrant)
}

// missesClientField reports whether the issuer wants a parameter that RFC 6749 lets us leave out. The
// Python SDK wants client_id beside the header, and a client_secret, though empty, to revoke a token.
func missesClientField(err error) bool {
	d, ok := errors.AsType[*denied](err)
	return ok && isFinal(err) && d.lacksField
}

var missingField = regexp.MustCompile(`(?i)missing client_id|client_(?:id|secret): field required`)

// isFinal tells an issuer's refusal from success, and from an outage.
func isFinal(err error) bool {
	failure, known := errors.AsType[*fault.Error](err)
	return known && failure.Cause == fault.LoginNeeded
}

// secretParams are the parameters whose values an issuer may quote, and we must not.
var secretParams = []string{
	"assertion", "client_assertion", "code", "code_verifier", "device_code", "refresh_token", "subject_token", "token",
}

// explain tells a refusal of what was asked for with form, which needs a person, from an outage, which passes.
func (a *account) explain(what string, form url.Values, resp *http.Response, d denial) *fault.Error {
	basic := url.QueryEscape(a.grant.ClientID) + ":" + url.QueryEscape(a.secret)
	sent := []string{a.secret, base64.StdEncoding.EncodeToString([]byte(basic))}
	for _, name := range secretParams {
		sent = append(sent, form.Get(name))
	}
	const maxCharacters = 500
	said := a.client.Secrets.Known(d.Code + " " + d.Description)
	said = strings.Join(strings.Fields(redact.New(sent...).Excerpt(said, maxCharacters)), " ")
	if said != "" {
		said = ": " + said
	}
	status := resp.StatusCode
	reason := &denied{code: d.Code, text: said, status: status, lacksField: missingField.MatchString(d.Description)}
	passing := isOutage(status) || d.Code == "temporarily_unavailable" || d.Code == "server_error"
	deliberate := d.Code != "" || status == http.StatusBadRequest || status == http.StatusUnauthorized
	if deliberate && !passing {
		return loginNeeded("the issuer %s refused %s (HTTP %d)%w", a.issuer, what, status, reason)
	}
	failure := unavailable("asked for %s, the issuer %s answered HTTP %d%w", what, a.issuer, status, reason)
	failure.RetryAfter = httpnet.RetryAfter(resp.Header)
	return failure
}
