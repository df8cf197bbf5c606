package gateway_test

import (
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestALegacyClientCanUseAServerThatIsOnlyModern(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, dial := scripted(mcptest.Script{Modern: true, On: map[string]mcptest.Reaction{"initialize": mcptest.Refuse}})
		p, hello := connect(t, standIn(t, config.Server{}, dial), legacy, "{}")
		contains(t, hello, `"protocolVersion":"2025-11-25"`, `"serverInfo"`)
		contains(t, p.request("tools/call", `"name":"echo","arguments":{"text":"hi"}`), `"text":"hi"`)
	})
}
