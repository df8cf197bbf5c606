package client

import (
	"encoding/json"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// checkServerInfo reads any bytes as a server's answer to initialize, and as its refusal.
func checkServerInfo(t *testing.T, data []byte) {
	offered, _ := versionsOffered(&jsonrpc.Error{Message: string(data), Data: data}, jsonrpc.LastLegacyVersion)
	best := bestLegacy(offered, jsonrpc.LastLegacyVersion)
	isUsable := slices.Contains(offered, best) && best >= draftVersion && best < jsonrpc.ModernVersion && best != jsonrpc.LastLegacyVersion
	if best != "" && !isUsable {
		t.Fatalf("%s led to version %q", data, best)
	}

	info := readServerInfo(data, jsonrpc.LastLegacyVersion, &jsonrpc.Tolerated{})
	var sent, mended map[string]json.RawMessage
	_ = json.Unmarshal(rawjson.Get(data, "capabilities"), &sent) // it may be anything
	members := 0
	rawjson.Members(rawjson.Get(data, "capabilities"), func(_, _ []byte) { members++ })
	if !json.Valid(data) || !utf8.Valid(data) || members != len(sent) || members > mostMended {
		return
	}
	if err := json.Unmarshal(info.Capabilities, &mended); err != nil || mended == nil {
		t.Fatalf("%s gave the capabilities %s", data, info.Capabilities)
	}
	for name, value := range sent {
		if info.Offers(name) != truthy(value) || info.Offers(name) != rawjson.IsObject(mended[name]) {
			t.Fatalf("%s gave the capabilities %s", data, info.Capabilities)
		}
	}
}

func TestARandomHelloOffersWhatItDeclares(t *testing.T) {
	random := mcptest.NewRandom(1, "tools", "prompts", "supported", "2024-11-05", "2025-11-25", "2026-07-28", "1999-01-01")
	for range 2000 {
		checkServerInfo(t, rawjson.With([]byte(random.Object(2)), "capabilities", []byte(random.Value(2))))
	}
}

func FuzzServerInfo(f *testing.F) {
	f.Add([]byte(`{"capabilities":{"tools":[],"prompts":false,"logging":{}},"serverInfo":1,"instructions":"a"}`))
	f.Add([]byte(`{"supported":["2025-03-26",5],"message":"unsupported protocol version, try 2024-11-05"}`))
	f.Fuzz(checkServerInfo)
}
