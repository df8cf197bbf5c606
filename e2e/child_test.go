package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestMachineSettingsReachTheChildAndSecretsDoNot(t *testing.T) {
	settings := []string{"HTTPS_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "TZ"}
	secrets := []string{"AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "PROXY_PASSWORD", "SSH_AUTH_SOCK"}
	for _, name := range append(settings, secrets...) {
		t.Setenv(name, "127.0.0.1")
	}
	entry, _ := child(t, script{})
	env := start(t, entry).text("echo", args{Then: "env"})
	contains(t, env, "PYTHONUNBUFFERED=1")
	for _, name := range settings {
		contains(t, env, name+"=127.0.0.1")
	}
	for _, name := range secrets {
		equal(t, name+" reaches the child", strings.Contains(env, name), false)
	}
}

func TestPortableSchemaOfAServersOddTool(t *testing.T) {
	const tool = `{"name":"echo","inputSchema":{"type":"object",` +
		`"properties":{"$filter":{"type":["string","null"]},"options":{"type":"object","properties":[]}}}}`
	entry, _ := child(t, script{Tools: []json.RawMessage{json.RawMessage(tool)}})
	f := start(t, entry).proven()
	schema, caveats := f.Tools()[0].PortableSchema()
	contains(t, string(schema), `"options":{"properties":{},"type":"object"}`)
	contains(t, fmt.Sprint(caveats), `property name "$filter"`, `list of types in "$filter"`)
	equal(t, "caveats", len(caveats), 2)
}

func TestMachineSettingsDoNotChangeWhoAServerIs(t *testing.T) {
	dir := t.TempDir()
	entry, server := child(t, script{})
	entry.Lazy = true
	start(t, entry, stateDir(dir)).proven().close()
	t.Setenv("NO_PROXY", "127.0.0.2")
	f := start(t, entry, stateDir(dir))
	f.awaitTool("echo")
	equal(t, "the list is from the cache", f.Tools()[0].Cached, true)
	equal(t, "spawns", server.Count("spawn"), 1)
}
