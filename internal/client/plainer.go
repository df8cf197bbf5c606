package client

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

var aboutAMember = regexp.MustCompile(`(?i)(?:unrecogni[sz]ed|unknown|additional) (?:field|key|propert)|capabilit`)

// mayRefuseCapabilities reports whether a refusal of initialize may come from a strict parser. Older Java SDKs
// refuse a member that they do not know, and over HTTP they do not say which.
func mayRefuseCapabilities(reply *Reply) bool {
	f := reply.Failure
	callsItInvalid := f.Status == http.StatusBadRequest || reply.Error != nil && reply.Error.Code == jsonrpc.CodeInvalidParams
	return f.Class == fault.Request && (callsItInvalid || aboutAMember.MatchString(f.Error()))
}

// plainer returns capabilities as an earlier version has them: first 2025-06-18, and then 2025-03-26. It returns
// nil if they can be no plainer. They never claim more than they did.
func plainer(capabilities json.RawMessage) json.RawMessage {
	has := func(path ...string) bool { return rawjson.Get(capabilities, path...) != nil }
	plain := rawjson.Without(nil)
	if has("roots") {
		plain = rawjson.With(plain, "roots", []byte(`{"listChanged":true}`))
		if !truthy(rawjson.Get(capabilities, "roots", "listChanged")) {
			plain = rawjson.With(plain, "roots", []byte(`{}`))
		}
	}
	if has("sampling") {
		plain = rawjson.With(plain, "sampling", []byte(`{}`))
	}
	withForms := plain
	if has("elicitation", "form") || has("elicitation") && !has("elicitation", "url") {
		withForms = rawjson.With(plain, "elicitation", []byte(`{}`))
	}
	// Each holds a part of what the one before it holds, so it differs only if it is shorter.
	var compact bytes.Buffer
	_ = json.Compact(&compact, capabilities) // they are valid
	for _, candidate := range []json.RawMessage{withForms, plain} {
		if len(candidate) < compact.Len() {
			return candidate
		}
	}
	return nil
}
