//go:build interop && unix

// Package interop_test runs mcpkeep against other people's servers, clients, issuers and proxies.
package interop_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
)

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	goleak.VerifyTestMain(m)
}

var must = assert.NoError

func npm(t *testing.T, name string, args ...string) config.Server {
	path, err := filepath.Abs("node_modules/.bin/mcp-server-" + name)
	must(t, err)
	env := map[string]string{"MEMORY_FILE_PATH": filepath.Join(t.TempDir(), "memory")}
	return config.Server{Command: path, Args: args, Env: env}
}

// listen runs an HTTP server, and returns its entry and a function that kills and restarts it.
func listen(t *testing.T, path string, launch func(address string) config.Server) (config.Server, func()) {
	address := freeAddress(t)
	var process *exec.Cmd
	kill := func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	start := func() {
		entry := launch(address)
		process = exec.CommandContext(context.Background(), entry.Command, entry.Args...)
		process.Env = append(os.Environ(), "PORT="+strings.TrimPrefix(address, "127.0.0.1:"))
		_, err := process.StdinPipe()
		must(t, errors.Join(err, process.Start()))
	}
	start()
	t.Cleanup(kill)
	return config.Server{URL: "http://" + address + path, Retry: config.Retry{FirstRetries: new(6)}}, func() {
		kill()
		start()
	}
}

func everything(t *testing.T, transport string) (config.Server, func()) {
	if transport == "stdio" {
		return npm(t, "everything"), nil
	}
	path := map[string]string{"streamableHttp": "/mcp", "sse": "/sse"}[transport]
	return listen(t, path, func(string) config.Server { return npm(t, "everything", transport) })
}

func supervise(t *testing.T, entry config.Server, opts *mcpkeep.Options) *mcpkeep.Supervisor {
	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{"s": entry}}, opts)
	must(t, err)
	t.Cleanup(func() { must(t, sup.Close(context.Background())) })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	must(t, sup.WaitReady(ctx))
	return sup
}

func expect(t *testing.T, sup *mcpkeep.Supervisor, tool, arguments, want string, opts ...mcpkeep.CallOption) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	text := ""
	// A call may race a kill, and a tool may appear just after the handshake.
	for err := errors.ErrUnsupported; err != nil && timing.Sleep(ctx, 20*time.Millisecond); {
		var result *mcp.CallToolResult
		result, err = sup.Call(ctx, "mcp__s__"+tool, json.RawMessage(arguments), opts...)
		text, _ = render.Renderer{Dir: t.TempDir()}.Text(result, err)
	}
	if !strings.Contains(text, want) {
		t.Errorf("%s: no %q in %.300s\n%s", tool, want, text, sup.Trace("s"))
	}
}

func TestServesAgainAfterSIGKILL(t *testing.T) {
	check := func(name, tool, arguments, want, protocol string, server func(*testing.T) (config.Server, func())) {
		t.Run(name, func(t *testing.T) {
			entry, restart := server(t)
			sup := supervise(t, entry, nil)
			expect(t, sup, tool, arguments, want)
			status := sup.Status()[0]
			if status.Protocol != protocol || len(status.Dropped) > 0 {
				t.Errorf("%+v", status)
			}
			if restart != nil {
				restart()
			} else if status.PID > 1 {
				must(t, syscall.Kill(status.PID, syscall.SIGKILL))
			}
			expect(t, sup, tool, arguments, want)
			if after := sup.Status()[0]; after.Dials < 2 {
				t.Errorf("the kill went unnoticed: %+v", after)
			}
			for _, tool := range sup.Tools() {
				if _, caveats := tool.PortableSchema(); len(caveats)+len(tool.Findings) > 0 || tool.Changed {
					t.Errorf("%s: %v %v, changed %v", tool.Name, caveats, tool.Findings, tool.Changed)
				}
			}
		})
	}
	for _, transport := range []string{"stdio", "streamableHttp", "sse"} {
		check("everything "+transport, "echo", `{"message":"hi"}`, "Echo: hi", legacy,
			func(t *testing.T) (config.Server, func()) { return everything(t, transport) })
	}
	check("filesystem", "list_allowed_directories", `{}`, "Allowed", legacy,
		func(t *testing.T) (config.Server, func()) { return npm(t, "filesystem", t.TempDir()), nil })
	check("memory", "read_graph", `{}`, "entities", legacy,
		func(t *testing.T) (config.Server, func()) { return npm(t, "memory"), nil })
	check("go-sdk stdio", "echo", `{"text":"hi"}`, "hi", modern,
		func(*testing.T) (config.Server, func()) { return mcptest.Child(mcptest.Script{SDK: true}), nil })
	check("go-sdk http", "echo", `{"text":"hi"}`, "hi", modern, func(t *testing.T) (config.Server, func()) {
		return listen(t, "/", func(address string) config.Server {
			return mcptest.Child(mcptest.Script{SDK: true, Listen: address})
		})
	})
}

func TestEverythingThatAServerCanAsk(t *testing.T) {
	for _, transport := range []string{"stdio", "streamableHttp", "sse"} {
		t.Run(transport, func(t *testing.T) {
			entry, _ := everything(t, transport)
			sup := supervise(t, entry, &mcpkeep.Options{
				Sample: func(_ context.Context, r mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
					content := []mcp.Content{&mcp.TextContent{Text: fmt.Sprint("sampled ", r.Params.MaxTokens)}}
					return &mcp.CreateMessageWithToolsResult{Role: "assistant", Model: "m", Content: content}, nil
				},
				Elicit: func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) {
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Elicited"}}, nil
				},
			})
			expect(t, sup, "trigger_sampling_request", `{"prompt":"p","maxTokens":9999}`, "sampled 4096")
			expect(t, sup, "trigger_elicitation_request", `{}`, "Elicited")
			expect(t, sup, "get_tiny_image", `{}`, ".png]")
			expect(t, sup, "list_resources", `{}`, "demo://resource/")
			expect(t, sup, "read_resource", `{"uri":"demo://resource/dynamic/text/1"}`, "Resource 1")
			expect(t, sup, "list_prompts", `{}`, "args-prompt")
			expect(t, sup, "get_prompt", `{"name":"args-prompt","arguments":{"city":"Oslo"}}`, "Oslo")
			steps := 0
			expect(t, sup, "trigger_long_running_operation", `{"duration":0.3,"steps":3}`, "completed",
				mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) { steps++ }))
			if steps != 3 {
				t.Errorf("%d progress notices", steps)
			}
		})
	}
}
