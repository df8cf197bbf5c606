//go:build unix

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// fetch returns the status and the body of a GET or, given a body, of a modern client's call of s__echo.
func fetch(t *testing.T, url, body string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	if body != "" {
		request.Method, request.Header = http.MethodPost, http.Header{
			"Authorization": {"Bearer key"}, "Content-Type": {"application/json"},
			"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/call"}, "Mcp-Name": {"s__echo"},
		}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a part of it fails the test as well
	return response.Status + " " + string(text)
}

func TestServeOnHTTPDrainsUntilASecondSignal(t *testing.T) {
	const call = `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"s__echo","arguments":{"text":"finished"},"_meta":{` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
	for name, signalsAgain := range map[string]bool{"one signal": false, "two signals": true} {
		t.Run(name, func(t *testing.T) {
			handler, arrived, proceed := mcptest.NewHandler(mcptest.Script{}), make(chan struct{}), make(chan struct{})
			handler.Intercept(func(_ http.ResponseWriter, _ *http.Request, method string) bool {
				if method == "tools/call" {
					close(arrived)
					select {
					case <-proceed:
					case <-t.Context().Done():
					}
				}
				return false
			})
			remote := httptest.NewServer(handler)
			t.Cleanup(remote.Close)
			u := newUser(t, "s: {url: '"+remote.URL+"/mcp'}")
			u.write(tokenFile, "key")
			d := u.begin("serve", "--http", "0", "--state-dir", ".")
			url := strings.Fields(d.await("serving http://"))[1]
			probeUntil := func(status string) {
				for began := time.Now(); !strings.HasPrefix(fetch(t, strings.TrimSuffix(url, "mcp")+"ready", ""), status); {
					if time.Sleep(5 * time.Millisecond); time.Since(began) > time.Minute {
						t.Fatalf("/ready never gave %s", status)
					}
				}
			}
			probeUntil("200")
			result := make(chan string, 1)
			go func() { result <- fetch(t, url, call) }()
			<-arrived
			must(t, d.Process.Signal(syscall.SIGTERM))
			probeUntil("503")
			contains(t, fetch(t, url, call), "503", "shutting down")
			if signalsAgain {
				must(t, d.Process.Signal(syscall.SIGTERM))
				d.await("stopped waiting")
				contains(t, <-result, "may have run")
			} else {
				close(proceed)
				contains(t, <-result, "finished")
			}
			d.ends(0)
		})
	}
}
