package config_test

import (
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

func TestCrush(t *testing.T) {
	const servers = `"mcp": {"s": {"type": "stdio", "command": "x", "args": ["$WORD"], "timeout": 30, "disabled_tools": ["a"]}}}`
	for name, text := range map[string]string{".crush.json": "{", "c.json": `{"$schema": "https://charm.land/crush.json",`} {
		same(t, clean(t, parse(t, name, text+servers))["s"], config.Server{
			Command: "x", Args: []string{"hello"}, ConnectTimeout: 30 * time.Second, Transport: config.Stdio,
			Tools: config.Tools{Exclude: []string{"a"}},
		})
	}
	cfg := parse(t, "crush.json", `{"mcp": {"s": {"command": "x", "env": {"A": "$(op read a)"}}}}`)
	wantProblem(t, cfg.Servers["s"].Err, 1, "env.A", "runs nothing")
}

func TestAnUnknownClientIsNotMisreadInSilence(t *testing.T) {
	for _, c := range []struct{ text, key, phrase string }{
		{`{"mcp": {"s": {"type": "stdio", "command": "x", "timeout": 30}}}`, "timeout", "read as seconds"},
		{`{"mcp": {"s": {"command": ["x"], "timeout": 30}}}`, "timeout", "read as milliseconds"},
		{`{"mcpServers": {}, "work": {"mcpServers": {"s": {"command": "x"}}}}`, "work.mcpServers", "not read"},
		{`{"mcpServers": {}, "remoteServers": [{"url": "https://example.com"}]}`, "remoteServers", "not read"},
		{`{"mcpServers": {}, "disabledServers": ["s"]}`, "disabledServers", "not applied"},
	} {
		wantProblem(t, onlyWarning(t, parse(t, "other.json", c.text)), 1, c.key, c.phrase)
	}
}

func TestHermesAgentsFile(t *testing.T) {
	cfg, err := lay(t, ".hermes/config.yaml", "timeouts: {mcp: {tool_call: 900}}\n"+
		native(remote+"headers: {A: '${API_KEY}'}\ntools: {include: [], resources: true, prompts: false}")+
		"  own: {command: x, timeout: 5}\n", ".hermes/.env", "API_KEY="+token)
	if err != nil {
		t.Fatal(err)
	}
	sameServers(t, clean(t, cfg), map[string]config.Server{
		"s": {
			URL: endpoint, Headers: map[string]string{"A": token}, Secrets: []string{token}, Timeout: 900 * time.Second,
			Tools: config.Tools{Include: []string{"list_resources", "read_resource"}, NoPrompts: true},
		},
		"own": {Command: "x", Timeout: 5 * time.Second},
	})
	cfg = parse(t, "config.yaml", native(remote+"client_cert: [a, b, '${TRACKER_TOKEN}']"))
	wantProblem(t, onlyWarning(t, cfg), 4, "client_cert", "openssl pkey")
	cfg, _ = lay(t, "config.yaml", native("command: ${WORD}"), ".env", "WORD=other")
	wantProblem(t, onlyWarning(t, cfg), 3, "command", "prefers the environment")
}
