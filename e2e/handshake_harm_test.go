package e2e

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// The server acts as Python's SDK 1.9.1 does when it keeps no sessions.
func TestAServerThatAnUnknownMethodBringsDownIsNeverSentOne(t *testing.T) {
	for _, firstStatus := range []int{0, http.StatusBadGateway, http.StatusUnauthorized} {
		var down, begun atomic.Bool
		server := newOddServer()
		server.intercept = func(w http.ResponseWriter, r *http.Request, m heard) bool {
			r.Header.Del("Mcp-Protocol-Version") // it does not look
			w.Header().Del("Mcp-Session-Id")
			switch {
			case !begun.Swap(true) && firstStatus != 0:
				w.WriteHeader(firstStatus)
			case down.Load() || m.Method == "server/discover":
				down.Store(true)
				w.WriteHeader(http.StatusInternalServerError)
			default:
				return false
			}
			return true
		}
		f := start(t, server.entry(t, viaJSON))
		f.works(0)
		f.reconnected()
		equal(t, "brought down", down.Load(), false)
	}
}

func TestTheEraIsRememberedAcrossProcesses(t *testing.T) {
	dir := stateDir(t.TempDir())
	entry, server := child(t, script{On: on{"server/discover": mcptest.Exit}})
	start(t, entry, dir).ready().close()
	status := start(t, entry, dir).ready().status()
	equal(t, "discovers", server.Count("server/discover"), 1)
	equal(t, "tolerated", strings.Join(status.Tolerated, ""), jsonrpc.ProbeUnanswered.Describe()[0])
}

func TestAStoredEraDoesNotShutOutAServerThatWasUpgraded(t *testing.T) {
	dir := stateDir(t.TempDir())
	entry, handler := remote(t, script{On: on{"server/discover": mcptest.Exit}})
	start(t, entry, dir).ready().close()
	handler.Edit(func(s *script) { s.Modern, s.On = true, on{"initialize": mcptest.Refuse} })
	for range 2 {
		status := start(t, entry, dir).ready().status()
		equal(t, "protocol", status.Protocol, modernVersion)
		equal(t, "dials", status.Dials, 1)
	}
	equal(t, "initializes, before the upgrade and once after", handler.Count("initialize"), 2)
}

func TestAServerThatRefusesACapabilityGetsPlainerOnes(t *testing.T) {
	asks := func(o *mcpkeep.Options) {
		o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) { return answerAda, nil }
	}
	for unknown, want := range map[string]string{"form": `{"elicitation":{}}`, "elicitation": `{}`} {
		overEach(t, unknown, everyWay, func(t *testing.T, way string) {
			refuses := func(m heard) bool {
				return m.Method == "initialize" && strings.Contains(string(m.raw), `"`+unknown+`"`)
			}
			server := newOddServer()
			server.habit = func(m heard) string {
				if refuses(m) {
					return errorReply(`{"code":-32603,"message":"Unrecognized field \"` + unknown + `\""}`)
				}
				return ""
			}
			server.intercept = func(w http.ResponseWriter, _ *http.Request, m heard) bool {
				if way == viaJSON && refuses(m) {
					sendJSON(w, http.StatusBadRequest, `{"message":"Invalid message format"}`)
				}
				return way == viaJSON && refuses(m)
			}
			start(t, server.entry(t, way), asks).works(jsonrpc.CapabilitiesRefused)
			sent := server.got("initialize")
			equal(t, "capabilities", string(rawjson.Get(json.RawMessage(sent[len(sent)-1].raw), "params", "capabilities")), want)
		})
	}
}

func TestPlainHTTPToATLSPortIsNamed(t *testing.T) {
	server := httptest.NewUnstartedServer(mcptest.NewHandler(script{}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	start(t, config.Server{URL: strings.Replace(server.URL, "https", "http", 1)}).parksFor("not_mcp", "https://")
}

func TestAProxyThatFailsIsNamed(t *testing.T) {
	refusing := serve(t, status(http.StatusUnauthorized)).Listener
	down, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	must(t, down.Close())
	for _, listener := range []net.Listener{refusing, down} {
		proxy := "http://ada:sesame@" + listener.Addr().String()
		host := hostProcess(t, config.Server{URL: "https://behind-the-proxy.invalid/mcp", Retry: quickRetry()}, "", 1)
		host.Env = append(host.Env, "HTTPS_PROXY="+proxy, "https_proxy="+proxy, "NO_PROXY=", "no_proxy=")
		out, _ := host.CombinedOutput()
		contains(t, string(out), "the proxy in HTTPS_PROXY")
		contains(t, string(out), listener.Addr().String())
		equal(t, "shows the password", strings.Contains(string(out), "sesame"), false)
	}
}
