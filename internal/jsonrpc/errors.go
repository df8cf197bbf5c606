package jsonrpc

import (
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// Error is the SDK's, which hosts look for with errors.As.
type Error = sdk.Error

// The codes of JSON-RPC itself, and the one that the legacy era adds.
const (
	CodeParseError       = sdk.CodeParseError
	CodeInvalidRequest   = sdk.CodeInvalidRequest
	CodeMethodNotFound   = sdk.CodeMethodNotFound
	CodeInvalidParams    = sdk.CodeInvalidParams
	CodeInternalError    = sdk.CodeInternalError
	CodeResourceNotFound = -32002
)

// Errorf returns an error with a formatted message.
func Errorf(code int64, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}
