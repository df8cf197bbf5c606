//go:build interop && unix

package interop_test

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// A pythonSDK is a package in one of the environments that the Makefile installs.
type pythonSDK struct{ name, module, environment string }

var (
	oldPython  = pythonSDK{"mcp-1.9.1", "mcp", "mcp-1.9.1"}
	pythonSDKs = []pythonSDK{
		oldPython,
		{"mcp-1.28.1", "mcp", "fastmcp-3.1.0-mcp-1.28.1"},
		{"fastmcp-3.1.0", "fastmcp", "fastmcp-3.1.0-mcp-1.28.1"},
	}
)

func (p pythonSDK) command(t *testing.T, script string, args ...string) []string {
	t.Helper()
	t.Setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
	return append([]string{installed(t, "../.tools/"+p.environment+"/bin/python"), "python/" + script, p.module}, args...)
}

func (p pythonSDK) listen(t *testing.T, transport string) *daemon {
	t.Helper()
	address := freeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	return startDaemon(t, address, p.command(t, "server.py", transport, port)...)
}

func sampleAlways(context.Context, mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
	content := []mcp.Content{&mcp.TextContent{Text: "Sampled"}}
	return &mcp.CreateMessageWithToolsResult{Role: "assistant", Model: "m", Content: content}, nil
}

func TestPythonServers(t *testing.T) {
	for _, sdk := range pythonSDKs {
		for _, transport := range []string{"stdio", "sse", "http", "stateless"} {
			t.Run(sdk.name+"/"+transport, func(t *testing.T) {
				sandbox(t, func(t *testing.T) { testPythonServer(t, sdk, transport) })
			})
		}
	}
}

func testPythonServer(t *testing.T, sdk pythonSDK, transport string) {
	var entry config.Server
	var remote *daemon
	if transport == "stdio" {
		command := sdk.command(t, "server.py", transport)
		entry = config.Server{Command: command[0], Args: command[1:], Env: map[string]string{"FASTMCP_CHECK_FOR_UPDATES": "off"}}
	} else {
		remote = sdk.listen(t, transport)
		entry = config.Server{URL: remote.url(), Retry: config.Retry{FirstRetries: new(6)}}
		if transport == "sse" {
			entry.URL = "http://" + remote.address + "/sse"
		}
	}
	sup := supervise(t, entry, &mcpkeep.Options{Sample: sampleAlways})
	useEverything := func() {
		expect(t, sup, "count", `{}`, "call number 1.")
		expect(t, sup, "shout", `{"text":"smørbrød"}`, "SMØRBRØD")
		expect(t, sup, "fail", `{}`, "as asked")
		expect(t, sup, "read_resource", `{"uri":"note://kettles"}`, "a note on kettles")
		expect(t, sup, "get_prompt", `{"name":"greet","arguments":{"name":"Ann"}}`, "Greet Ann.")
		if transport != "stateless" { // such a server has nowhere to take the answer
			expect(t, sup, "ask", `{}`, "Sampled")
		}
		expect(t, sup, "count", `{}`, "call number 2.")
	}
	useEverything()
	if status := sup.Status()[0]; len(status.Dropped) > 0 {
		t.Errorf("%+v", status)
	}
	if remote == nil {
		killChild(t, sup)
	} else {
		remote.stop(syscall.SIGKILL)
		remote.start()
	}
	useEverything()
}

// A request that this release does not know ends its handling of all requests, from every client.
func TestAnOldStatelessPythonServerIsNotHarmed(t *testing.T) {
	sandbox(t, func(t *testing.T) {
		remote := oldPython.listen(t, "stateless")
		bystander := connect(t, remote.url()+"/", legacy, nil)
		assert.Contains(t, callText(t, bystander, "count", object{}), "call number 1.")
		sup := supervise(t, config.Server{URL: remote.url()}, nil)
		assert.Contains(t, callText(t, bystander, "count", object{}), "call number 2.")
		expect(t, sup, "count", `{}`, "call number 3.")
		expect(t, supervise(t, config.Server{URL: remote.url()}, nil), "count", `{}`, "call number 4.")
		assert.Contains(t, callText(t, bystander, "count", object{}), "call number 5.")
	})
}

func TestPythonClientsSurviveAKilledServer(t *testing.T) {
	for _, sdk := range pythonSDKs {
		t.Run(sdk.name, func(t *testing.T) {
			throughGateway(t, func(t *testing.T, c counter, server endpoint) {
				target := server.command
				if server.url != "" {
					target = []string{server.url}
				}
				command := sdk.command(t, "client.py", append([]string{string(c)}, target...)...)
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
				defer cancel()
				client := exec.CommandContext(ctx, command[0], command[1:]...)
				client.Stderr, client.WaitDelay = t.Output(), 10*time.Second
				results, err := client.Output()
				must(t, err)
				c.checkSurvival(t, strings.Split(strings.TrimSpace(string(results)), "\n"))
			})
		})
	}
}
