package mcptest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"
)

// What an authority adds to the request that it keeps for a grant.
const (
	boundKey = "bound key"
	approved = "approved"
)

const (
	// idJAGType is what an authority gives, as an identity provider, for one of its ID tokens.
	idJAGType  = "urn:ietf:params:oauth:token-type:id-jag"
	grantTypes = "urn:ietf:params:oauth:grant-type:"
)

// serveEndpoint, like all that it calls, needs mu.
func (a *Authority) serveEndpoint(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm()
	endpoint := strings.TrimPrefix(r.URL.Path, "/oauth/")
	if endpoint == "token" {
		a.note("token " + r.FormValue("grant_type"))
	}
	code, description := "", ""
	if a.settings.Refuse != nil {
		code, description = a.settings.Refuse(r)
	} else if endpoint == "token" && r.FormValue("resource") == "" {
		code = "invalid_target"
	}
	switch {
	case endpoint == "authorize":
		a.authorize(w, r, code, description)
	case code != "":
		deny(w, code, description)
	case endpoint == "register":
		a.register(w, r)
	case endpoint == "device":
		code := rand.Text()
		a.devices[code] = r.Form
		fmt.Fprintf(w,
			`{"device_code":"device-%s","user_code":%[1]q,"verification_uri":%q,"interval":1,"expires_in":600}`,
			code, requestOrigin(r)+"/oauth/enter")
	case endpoint == "enter" && a.devices[r.FormValue("user_code")] != nil:
		a.devices[r.FormValue("user_code")].Set(approved, "yes")
	case endpoint == "revoke":
		if token := r.FormValue("token"); a.refresh[token] != nil || a.access[token] != nil {
			a.note("revoke " + r.FormValue("token_type_hint"))
			delete(a.refresh, token)
			delete(a.access, token)
		}
	case endpoint == "token":
		a.token(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (a *Authority) register(w http.ResponseWriter, r *http.Request) {
	var metadata map[string]any
	_ = json.NewDecoder(r.Body).Decode(&metadata)
	if judge := a.settings.Register; judge != nil {
		if code := judge(metadata); code != "" {
			deny(w, code, "")
			return
		}
	}
	a.note("register")
	client := map[string]any{"client_id": "registered", "token_endpoint_auth_method": metadata["token_endpoint_auth_method"]}
	if client["token_endpoint_auth_method"] != "none" {
		client["client_secret"] = "registered-secret"
	}
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(client)
}

func deny(w http.ResponseWriter, code, description string) {
	w.WriteHeader(http.StatusBadRequest)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": code, "error_description": description})
}

func (a *Authority) authorize(w http.ResponseWriter, r *http.Request, refusal, description string) {
	a.note("authorize " + strings.Join(slices.Sorted(strings.FieldsSeq(r.FormValue("scope"))), " "))
	reply := url.Values{"state": {r.FormValue("state")}, "error": {refusal}, "error_description": {description}}
	if refusal == "" {
		code := rand.Text()
		a.codes[code] = r.Form
		reply = url.Values{"state": {r.FormValue("state")}, "code": {code}}
	}
	http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+reply.Encode(), http.StatusFound)
}

func (a *Authority) token(w http.ResponseWriter, r *http.Request) {
	if a.settings.TokenStatus != 0 {
		w.WriteHeader(a.settings.TokenStatus)
		return
	}
	key, refusal := a.checkProof(w, r, "")
	if refusal != "" {
		deny(w, refusal, "")
		return
	}
	grant, valid := r.Form, false
	switch strings.TrimPrefix(r.FormValue("grant_type"), grantTypes) {
	case "authorization_code":
		grant = a.codes[r.FormValue("code")]
		delete(a.codes, r.FormValue("code"))
		valid = grant.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier"))
	case "device_code":
		grant, valid = a.devices[strings.TrimPrefix(r.FormValue("device_code"), "device-")]
		if valid && !grant.Has(approved) {
			deny(w, "authorization_pending", "")
			return
		}
	case "refresh_token":
		grant, valid = a.refresh[r.FormValue("refresh_token")]
		delete(a.refresh, r.FormValue("refresh_token"))
		valid = valid && grant.Get(boundKey) == key
	case "token-exchange":
		known := a.access[strings.TrimPrefix(r.FormValue("subject_token"), "id-")] != nil
		if known && r.FormValue("requested_token_type") == idJAGType {
			fmt.Fprintf(w, `{"access_token":%q,"issued_token_type":%q,"token_type":"N_A"}`,
				"jag for "+r.FormValue("audience"), idJAGType)
			return
		}
	default:
		valid = a.CheckClient != nil && a.CheckClient(r)
	}
	if !valid {
		deny(w, "invalid_grant", "")
		return
	}
	grant = maps.Clone(grant)
	grant.Set(boundKey, key)
	a.issue(w, grant)
}

func (a *Authority) issue(w http.ResponseWriter, grant url.Values) {
	var token struct {
		oauth2.Token
		IDToken string `json:"id_token,omitempty"`
	}
	token.AccessToken, token.TokenType, token.ExpiresIn = "access-"+rand.Text(), "Bearer", int64(a.settings.Lifetime)
	a.access[token.AccessToken] = grant
	if a.settings.DPoP {
		token.TokenType = "DPoP"
	}
	if slices.Contains(strings.Fields(grant.Get("scope")), "openid") {
		token.IDToken = "id-" + token.AccessToken
	}
	if !a.settings.NoRefreshToken && (a.settings.RefreshIf == nil || a.settings.RefreshIf(grant)) {
		token.RefreshToken = "refresh-" + rand.Text()
		a.refresh[token.RefreshToken] = grant
	}
	_ = json.NewEncoder(w).Encode(token)
}

// checkProof returns the key that signed a request's DPoP proof, or an error code. Both are empty without DPoP.
func (a *Authority) checkProof(w http.ResponseWriter, r *http.Request, token string) (key, refusal string) {
	if !a.settings.DPoP {
		return "", ""
	}
	encoding := base64.RawURLEncoding
	var claims struct {
		jwt.RegisteredClaims
		Htm, Htu, Ath, Nonce string
	}
	proof, err := jwt.ParseWithClaims(r.Header.Get("DPoP"), &claims, func(proof *jwt.Token) (any, error) {
		public, _ := proof.Header["jwk"].(map[string]any)
		key = fmt.Sprint(public)
		x, _ := encoding.DecodeString(fmt.Sprint(public["x"]))
		y, _ := encoding.DecodeString(fmt.Sprint(public["y"]))
		return ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{4}, x, y))
	})
	hash := sha256.Sum256([]byte(token))
	forThisRequest := claims.Htm == r.Method && claims.Htu == requestOrigin(r)+r.URL.Path
	forThisToken := token == "" || claims.Ath == encoding.EncodeToString(hash[:])
	if err != nil || proof.Header["typ"] != "dpop+jwt" || !forThisRequest || !forThisToken || a.proofs[claims.ID] {
		return "", "invalid_dpop_proof"
	}
	a.proofs[claims.ID] = true
	if a.settings.Nonce != "" && claims.Nonce != a.settings.Nonce {
		w.Header().Set("DPoP-Nonce", a.settings.Nonce)
		return "", "use_dpop_nonce"
	}
	return key, ""
}
