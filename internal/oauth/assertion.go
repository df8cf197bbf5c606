package oauth

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const maxKeyBytes = 1 << 20

func unusable(err error) error { return fault.New(fault.Fatal, fault.CertUnusable, "oauth: %w", err) }

// readAssertion reads a JWT that somebody else keeps fresh.
func readAssertion(file string) (string, error) {
	text, err := textfile.ReadFile(homedir.Expand(file), maxKeyBytes)
	if err != nil {
		return "", unusable(err)
	}
	return strings.TrimSpace(string(text)), nil
}

// signAssertion makes the JWT that stands in for a client secret (RFC 7523).
func signAssertion(o *config.OAuth, audience string) (string, error) {
	key, method, err := readKey(o.PrivateKeyFile)
	if err != nil {
		return "", err
	}
	if o.CertificateFile != "" && method == jwt.SigningMethodRS256 {
		method = jwt.SigningMethodPS256 // as Microsoft pairs it with this thumbprint
	}
	const lifetime = 5 * time.Minute
	now := time.Now()
	claims := jwt.MapClaims{
		"iss": o.ClientID, "sub": o.ClientID, "aud": audience, "jti": rand.Text(),
		"iat": now.Unix(), "exp": now.Add(lifetime).Unix(),
	}
	assertion := jwt.NewWithClaims(method, claims)
	if o.CertificateFile != "" {
		certificate, err := readCertificate(o.CertificateFile, key)
		if err != nil {
			return "", err
		}
		assertion.Header["x5t#S256"] = thumbprint(certificate.Raw)
		claims["nbf"] = now.Unix()
	}
	return assertion.SignedString(key)
}

// readBlocks returns a file's PEM blocks. One file often holds a key, its parameters and a chain of certificates.
func readBlocks(file string) (blocks []*pem.Block, err error) {
	text, err := textfile.ReadFile(homedir.Expand(file), maxKeyBytes)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks, err
}

func readKey(file string) (crypto.Signer, jwt.SigningMethod, error) {
	blocks, err := readBlocks(file)
	if err != nil {
		return nil, nil, err
	}
	curves := map[int]jwt.SigningMethod{
		256: jwt.SigningMethodES256, 384: jwt.SigningMethodES384, 521: jwt.SigningMethodES512,
	}
	for _, block := range blocks {
		text := pem.EncodeToMemory(block)
		if key, err := jwt.ParseECPrivateKeyFromPEM(text); err == nil && curves[key.Params().BitSize] != nil {
			return key, curves[key.Params().BitSize], nil
		}
		if key, err := jwt.ParseRSAPrivateKeyFromPEM(text); err == nil {
			return key, jwt.SigningMethodRS256, nil
		}
		if key, err := jwt.ParseEdPrivateKeyFromPEM(text); err == nil {
			return key.(crypto.Signer), jwt.SigningMethodEdDSA, nil
		}
	}
	return nil, nil, fmt.Errorf("%s is not an RSA, ECDSA or Ed25519 private key in PEM, without a password", file)
}

func readCertificate(file string, key crypto.Signer) (*x509.Certificate, error) {
	blocks, err := readBlocks(file)
	if err != nil {
		return nil, err
	}
	public := key.Public().(interface{ Equal(crypto.PublicKey) bool }) // as all of the standard library's are
	for _, block := range blocks {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err == nil && public.Equal(certificate.PublicKey) {
			return certificate, nil
		}
	}
	return nil, fmt.Errorf("%s holds no PEM certificate for the key in private_key_file", file)
}
