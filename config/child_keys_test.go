package config_test

import (
	"fmt"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

func childWith(members string) string { return "mcp_servers:\n  s: {" + members + "}\n" }

func TestMistakesInHelpersAndWatches(t *testing.T) {
	for members, want := range map[string]string{
		`command: x, env_helper: {T: "curl example.com | sh"}`: "env_helper.T: refused: it runs what curl fetches",
		`command: x, env_helper: {T: [a, b]}`:                  "env_helper.T: must be one line of shell",
		`command: x, env_helper: {T: ""}`:                      "env_helper.T: the line is empty",
		`command: x, env_helper: get-token`:                    "env_helper: must be a mapping",
		`command: x, env: {T: {command: get-token}}`:           "put it under env_helper",
		`url: "http://a", env_helper: {T: get-token}`:          "env_helper: has no effect without a command",
		`url: "http://a", watch: "*.go"`:                       "watch: has no effect without a command",
		`command: x, watch: "[a"`:                              `watch: "[a" is not a valid pattern`,
		`command: x, cwd: testdata, watch: "*.go"`:             `watch: "*.go" matches no file in`,
	} {
		shown := fmt.Sprint(problems(parse(t, "c.yaml", childWith(members))))
		assert.Contains(t, shown, want)
		assert.Lacks(t, shown, "get-token", "example.com")
	}
}

func TestAnEnvHelperIsKeptAsTypedAndNeverShown(t *testing.T) {
	const members = `command: x, args: ["${T}"], watch: "*.{go,mod}", env_helper: {T: "curl example.com/${UNSET}"}`
	s := clean(t, parse(t, "c.yaml", childWith(members)))["s"]
	assert.Contains(t, fmt.Sprint(s.Args, s.EnvHelper), "[${T}] map[T:curl example.com/${UNSET}]")
	assert.Contains(t, settings(s)["env_helper"], `{"T":"[redacted]"}`)
}

func TestARedialTakesANewEnvHelperOnlyForTheSameProgram(t *testing.T) {
	for edited, want := range map[string]string{
		"command: x, env_helper: {T: new}": "new", "command: y, env_helper: {T: new}": "old", "command: x, cwd: .": "old",
	} {
		cfg := loadNew(t, childWith("command: x, env_helper: {T: old}"))
		write(t, cfg.Path, childWith(edited))
		if now, _ := cfg.Refresh("s", cfg.Servers["s"]); now.EnvHelper["T"] != want {
			t.Errorf("%s: got %v, want %s", edited, now.EnvHelper, want)
		}
	}
}
