package jsonrpc

import (
	"context"
	"net/http"
)

// Authorizer supplies credentials. It is used for the server's own origin only.
type Authorizer interface {
	// Authorize adds credentials to req, and returns the token that it used, or "".
	Authorize(req *http.Request) (token string, err error)
	// Answered sees every response. After a 401 or 403, again asks for the request to be authorized and
	// sent once more. retries counts how often that has happened to this request; 3 are allowed.
	Answered(ctx context.Context, token string, resp *http.Response, retries int) (again bool, err error)
}
