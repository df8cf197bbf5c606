//go:build interop && unix

package interop_test

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/render"
)

// startNginx runs nginx with one location, and otherwise its defaults, by which it buffers replies.
func startNginx(t *testing.T, location string) *daemon {
	t.Helper()
	address, scratch := freeAddress(t), t.TempDir()
	// The sandbox has no user but root.
	file := writeFile(t, filepath.Join(scratch, "nginx.conf"), fmt.Sprintf(`
daemon off; master_process off; user root; pid pid; error_log stderr;
events {}
http {
	access_log /dev/stderr;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
	server { listen %s; location %s }
}`, address, location))
	return startDaemon(t, address, installed(t, "../.tools/nginx-1.30.0/sbin/nginx"), "-e", "stderr", "-p", scratch, "-c", file)
}

func TestAServerBehindNginx(t *testing.T) {
	// The SDK's SSE transport does not ask nginx to pass events on at once.
	for transport, directives := range map[string]string{"streamableHttp": "", "sse": "proxy_buffering off;"} {
		t.Run(transport, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				entry, restart := everything(t, transport)
				upstream, err := url.Parse(entry.URL)
				must(t, err)
				nginx := startNginx(t, fmt.Sprintf("/ { proxy_pass http://%s; %s }", upstream.Host, directives))
				entry.URL = "http://" + nginx.address + upstream.Path
				sup := supervise(t, entry, &mcpkeep.Options{Sample: sampleAlways})
				sample := func() { expect(t, sup, "trigger_sampling_request", `{"prompt":"p"}`, "Sampled") }
				sample()

				dials := sup.Status()[0].Dials
				restart() // nginx answers 502 meanwhile
				sample()
				if after := sup.Status()[0]; after.Dials == dials {
					t.Errorf("the kill went unnoticed: %+v", after)
				}

				nginx.stop(syscall.SIGKILL)
				nginx.start()
				sample()
			})
		})
	}
}

func TestTheGatewayBehindNginx(t *testing.T) {
	for _, version := range []string{legacy, modern} {
		t.Run(version, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				gateway := startGateway(t, "serve", []string{npm(t, "everything").Command}, "--allow-host", "mcp.example.com")
				nginx := startNginx(t, fmt.Sprintf(
					"/team/ { proxy_pass http://%s/; proxy_set_header Host mcp.example.com; proxy_read_timeout 28s; }", gateway.address))
				session := connect(t, "http://"+nginx.address+"/team/mcp", version, &mcp.ClientOptions{
					CreateMessageHandler: func(context.Context, *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
						return &mcp.CreateMessageResult{Role: "assistant", Model: "m", Content: &mcp.TextContent{Text: "Sampled"}}, nil
					},
				})
				// A legacy client can answer only if the question is not held in nginx's buffer.
				assert.Contains(t, callText(t, session, "s__trigger_sampling_request", object{"prompt": "p"}), "Sampled")

				// This call says nothing for longer than nginx waits.
				quiet := callText(t, session, "s__trigger_long_running_operation", object{"duration": 32, "steps": 1})
				assert.Contains(t, quiet, "completed")
				assert.Lacks(t, quiet, render.StateLostNotice)
				assert.Lacks(t, readFile(t, nginx.log.Name()), "timed out")
			})
		})
	}
}
