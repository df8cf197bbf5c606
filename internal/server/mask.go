package server

import (
	"encoding/json"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Limits on a server's own error. Data past its limit is left out.
const (
	maxErrorCharacters = 16 << 10
	maxErrorDataBytes  = 1 << 20
)

// codeVisitRequired is that of the error whose data has the links that a person must visit.
const codeVisitRequired = -32042

// maskedError returns a server's error without the secrets in its message, or in any text of its data.
func maskedError(secrets *redact.Redactor, own *jsonrpc.Error) *jsonrpc.Error {
	masked := &jsonrpc.Error{Code: own.Code, Message: secrets.Excerpt(own.Message, maxErrorCharacters)}
	if len(own.Data) > maxErrorDataBytes || !json.Valid(own.Data) {
		return masked
	}
	data := rewriteTexts(own.Data, func(key, text string) string {
		if own.Code == codeVisitRequired && key == "url" { // whose own token must stay
			return secrets.Known(text)
		}
		return maskedMember(secrets, key, text)
	})
	if data = []byte(secrets.Known(string(data))); json.Valid(data) { // a number can be a secret too
		masked.Data = data
	}
	return masked
}

// maskedMember masks a text as if its key stood before it, since some secrets are known only by their names.
func maskedMember(secrets *redact.Redactor, key, text string) string {
	const longestKey = 100
	text = secrets.Text(text)
	if key == "" || len(key) > longestKey {
		return text
	}
	var byShape *redact.Redactor
	name := byShape.Text(`"` + key + `":"`)
	first, _, _ := strings.Cut(text, "\n")
	if member := name + first; byShape.Text(member) != member {
		return redact.Mask
	}
	return text
}

// rewriteTexts changes each string of valid JSON. key is the one whose value it is, or is in a list of, or "".
func rewriteTexts(data []byte, rewrite func(key, text string) string) (rewritten []byte) {
	var key string
	for at := 0; at < len(data); {
		if data[at] != '"' {
			if data[at] == '{' || data[at] == '}' {
				key = ""
			}
			rewritten = append(rewritten, data[at])
			at++
			continue
		}
		end, _ := rawjson.ValueEnd(data, at)
		quoted, next := data[at:end], rawjson.SkipSpace(data, end)
		text, _ := rawjson.Text(quoted)
		under := key
		if isKey := next < len(data) && data[next] == ':'; isKey {
			key, under = text, ""
		}
		if changed := rewrite(under, text); changed != text {
			quoted = rawjson.Quote(changed)
		}
		rewritten, at = append(rewritten, quoted...), end
	}
	return rewritten
}
