//go:build interop && unix

package interop_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/render"
)

// agentsServerName is the name of the one MCP server in each agent's config.
const agentsServerName = "kept"

// An endpoint is a server as a client is told of it: a command, or else a URL.
type endpoint struct {
	command []string
	url     string
}

// An agent is a coding agent that takes one turn, with no person there.
type agent struct {
	name string
	// file is the user's own config, from their home.
	file string
	// setUp writes the agent's config, and returns its command and the variables that it needs.
	setUp func(t *testing.T, file, modelURL string, server endpoint) (command, env []string)
	// What the model is given for its second call after the server was killed, without mcpkeep.
	aloneAfterKill string
}

var agents = []agent{
	{"claude-code", ".claude.json", setUpClaudeCode, "call number"}, // it starts the server again, though the first call may fail
	{"codex", ".codex/config.toml", setUpCodex, "Transport closed"},
	{"gemini-cli", ".gemini/settings.json", setUpGeminiCLI, "Not connected"},
	{"opencode", ".config/opencode/opencode.json", setUpOpencode, "unavailable tool"},
}

func agentProgram(t *testing.T, name string) string {
	t.Helper()
	return installed(t, "agents/node_modules/.bin/"+name)
}

// entry has the keys that most clients' files share.
func (e endpoint) entry() object {
	if e.url != "" {
		return object{"type": "http", "url": e.url}
	}
	return object{"command": e.command[0], "args": e.command[1:]}
}

func setUpClaudeCode(t *testing.T, file, modelURL string, server endpoint) (command, env []string) {
	writeFile(t, file, encode(t, object{"mcpServers": object{agentsServerName: server.entry()}}))
	return []string{agentProgram(t, "claude"), "-p", "Count.", "--allowedTools", "mcp__" + agentsServerName},
		[]string{
			"ANTHROPIC_BASE_URL=" + modelURL, "ANTHROPIC_API_KEY=scripted", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
			"ENABLE_TOOL_SEARCH=false", // or the model would have to ask for the tools first
		}
}

func setUpCodex(t *testing.T, file, modelURL string, server endpoint) (command, env []string) {
	address := fmt.Sprintf("url = %q", server.url)
	if server.url == "" {
		address = fmt.Sprintf("command = %q\nargs = %s", server.command[0], encode(t, server.command[1:]))
	}
	writeFile(t, file, fmt.Sprintf(`
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = %q

[mcp_servers.%s]
required = true
startup_timeout_sec = 60
default_tools_approval_mode = "approve"
%s
`, modelURL, agentsServerName, address))
	return []string{agentProgram(t, "codex"), "exec", "--skip-git-repo-check", "Count."}, nil
}

func setUpGeminiCLI(t *testing.T, file, modelURL string, server endpoint) (command, env []string) {
	entry := server.entry()
	entry["trust"] = true
	writeFile(t, file, encode(t, object{
		"mcpServers": object{agentsServerName: entry},
		"security":   object{"auth": object{"selectedType": "gemini-api-key"}},
		"privacy":    object{"usageStatisticsEnabled": false},
		"general":    object{"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
	}))
	return []string{agentProgram(t, "gemini"), "-m", "gemini-2.5-pro", "-p", "Count."},
		[]string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=scripted", "GEMINI_CLI_TRUST_WORKSPACE=true"}
}

func setUpOpencode(t *testing.T, file, modelURL string, server endpoint) (command, env []string) {
	entry := object{"type": "local", "command": server.command, "timeout": 60_000}
	if server.url != "" {
		entry = object{"type": "remote", "url": server.url, "timeout": 60_000}
	}
	writeFile(t, file, encode(t, object{
		"mcp":        object{agentsServerName: entry},
		"autoupdate": false,
		"provider": object{"scripted": object{
			"npm": "@ai-sdk/anthropic", "options": object{"baseURL": modelURL, "apiKey": "scripted"}, "models": object{"m": object{}},
		}},
	}))
	return []string{agentProgram(t, "opencode"), "run", "-m", "scripted/m", "Count."},
		[]string{"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "npm_config_offline=true"}
}

func (a agent) configPath() string { return filepath.Join(os.Getenv("HOME"), a.file) }

// run returns the results of the tool calls, as the model was given them.
func (a agent) run(t *testing.T, server endpoint, script func(results []string) string) []string {
	t.Helper()
	model := startModel(t, script)
	command, env := a.setUp(t, a.configPath(), model.url, server)
	a.takeTurn(t, t.TempDir(), command, env)
	t.Logf("The model was given:\n%s", strings.Join(model.given(), "\n"))
	return model.given()
}

func (a agent) takeTurn(t *testing.T, folder string, command, env []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	process := exec.CommandContext(ctx, command[0], command[1:]...)
	process.Dir, process.Env, process.WaitDelay = folder, append(os.Environ(), env...), 10*time.Second
	output, err := process.CombinedOutput()
	t.Logf("%s wrote:\n%s", a.name, output)
	must(t, err)
}

// A counter is the folder of a counter-server.mjs.
type counter string

func (c counter) command(t *testing.T) []string {
	script, err := filepath.Abs("counter-server.mjs")
	must(t, err)
	return []string{installed(t, "node"), script, string(c)}
}

// kill returns when the process that last counted is gone.
func (c counter) kill(t *testing.T) {
	pid, err := strconv.Atoi(readFile(t, filepath.Join(string(c), "pid")))
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	await(t, "the end of the server", func() bool { return !isRunning(strconv.Itoa(pid)) })
}

// throughGateway runs a test with each way in which a client can reach a counter server through mcpkeep.
func throughGateway(t *testing.T, test func(t *testing.T, c counter, server endpoint)) {
	for _, way := range []string{"run", "serve", "serve-http"} {
		t.Run(way, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				c := counter(t.TempDir())
				if way == "serve-http" {
					test(t, c, endpoint{url: startGateway(t, "serve", c.command(t)).url()})
				} else {
					test(t, c, endpoint{command: gatewayCommand(t, way, c.command(t))})
				}
			})
		})
	}
}

// checkSurvival judges the results of count, count, a kill, count, count, crash and count.
func (c counter) checkSurvival(t *testing.T, results []string) {
	t.Helper()
	if len(results) != 6 {
		t.Fatalf("there are %d results", len(results))
	}
	for i, want := range []string{"number 1.", "number 2.", "number 1.", "number 2.", "may have run", "number 1."} {
		assert.Contains(t, results[i], want)
		if isFirstAfterRestart := i == 2 || i == 5; isFirstAfterRestart {
			assert.Contains(t, results[i], render.StateLostNotice)
		} else {
			assert.Lacks(t, results[i], render.StateLostNotice)
		}
	}
	if crashes := readFile(t, filepath.Join(string(c), "crashes")); crashes != "crashed\n" {
		t.Errorf("the call that was cut did not run just once: %q", crashes)
	}
}

func TestAgentsSurviveAKilledServer(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			throughGateway(t, func(t *testing.T, c counter, server endpoint) {
				calls := []string{"count", "count", "count", "count", "crash", "count", ""}
				c.checkSurvival(t, a.run(t, server, func(results []string) string {
					if len(results) == 2 {
						c.kill(t)
					}
					return calls[min(len(results), len(calls)-1)]
				}))
			})
		})
	}
}

// This keeps the comparison in docs/tested.md true.
func TestAgentsWithoutTheGateway(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				c := counter(t.TempDir())
				results := a.run(t, endpoint{command: c.command(t)}, func(results []string) string {
					switch len(results) {
					case 1:
						c.kill(t)
					case 2:
						time.Sleep(10 * time.Second) // for an agent that reconnects in the background
					case 3:
						return ""
					}
					return "count"
				})
				if len(results) != 3 {
					t.Fatalf("there are %d results", len(results))
				}
				assert.Contains(t, results[0], "number 1.")
				assert.Contains(t, results[2], a.aloneAfterKill)
				assert.Lacks(t, strings.ToLower(results[1]+results[2]), "restart", "reconnect")
			})
		})
	}
}
