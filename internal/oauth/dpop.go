package oauth

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// errUseNonce is how an issuer or a server asks for a proof with the nonce in its response.
const errUseNonce = "use_dpop_nonce"

var base64URL = base64.RawURLEncoding

// A proofKey signs DPoP proofs (RFC 9449). A token that is bound to it is of no use without it.
type proofKey struct{ private *ecdsa.PrivateKey }

func newProofKey(at *issuer) (*proofKey, error) {
	algorithm := jwt.SigningMethodES256.Alg()
	if len(at.DPoPAlgorithms) > 0 && !slices.Contains(at.DPoPAlgorithms, algorithm) {
		return nil, refusal("the issuer %s takes DPoP proofs only as %q, and mcpkeep signs them as %s",
			at.name, at.DPoPAlgorithms, algorithm)
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &proofKey{private}, err
}

// MarshalText gives the private scalar, as the d of a JWK does.
func (k *proofKey) MarshalText() ([]byte, error) {
	scalar, err := k.private.Bytes()
	return base64URL.AppendEncode(nil, scalar), err
}

func (k *proofKey) UnmarshalText(text []byte) error {
	scalar, err := base64URL.AppendDecode(nil, text)
	if err != nil {
		return err
	}
	k.private, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	return err
}

// prove adds a proof that is good for this request alone. The token and the nonce may be empty.
func (k *proofKey) prove(req *http.Request, token, nonce string) error {
	point, err := k.private.PublicKey.Bytes()
	if err != nil {
		return err
	}
	target := req.URL.Scheme + "://" + cmp.Or(req.Host, req.URL.Host) + cmp.Or(req.URL.EscapedPath(), "/")
	claims := jwt.MapClaims{"jti": rand.Text(), "htm": req.Method, "htu": target, "iat": time.Now().Unix()}
	if token != "" {
		claims["ath"] = thumbprint([]byte(token))
	}
	if nonce != "" {
		claims["nonce"] = nonce
	}
	const size = 32 // of each coordinate, which follow one byte of format
	x, y := point[1:1+size], point[1+size:]
	proof := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	proof.Header["typ"] = "dpop+jwt"
	proof.Header["jwk"] = map[string]string{
		"kty": "EC", "crv": "P-256", "x": base64URL.EncodeToString(x), "y": base64URL.EncodeToString(y),
	}
	signed, err := proof.SignedString(k.private)
	if err != nil {
		return err
	}
	req.Header.Set("DPoP", signed)
	return nil
}

func thumbprint(data []byte) string {
	sum := sha256.Sum256(data)
	return base64URL.EncodeToString(sum[:])
}

// nonceIn returns a response's nonce, or "" if it has none of a sensible size.
func nonceIn(header http.Header) string {
	const maxNonceBytes = 4 << 10
	if nonce := header.Get("DPoP-Nonce"); len(nonce) <= maxNonceBytes {
		return nonce
	}
	return ""
}
