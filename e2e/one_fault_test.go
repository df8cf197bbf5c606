package e2e

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestOneEventThatBreaksManyCallsCountsOnce(t *testing.T) {
	for name, event := range map[string]struct {
		http2, proxied bool
		cause          string
	}{
		"an HTTP/2 socket is reset":   {http2: true, cause: "connection_broken"},
		"HTTP/1 sockets are reset":    {cause: "connection_broken"},
		"a proxy's upstream restarts": {proxied: true, cause: "http_server_error"},
	} {
		t.Run(name, func(t *testing.T) {
			bothEras(t, func(t *testing.T, modern bool) {
				handler := mcptest.NewHandler(script{Modern: modern})
				server := httptest.NewUnstartedServer(handler)
				server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
				server.EnableHTTP2 = event.http2
				server.StartTLS()
				t.Cleanup(server.Close)
				f := start(t, config.Server{URL: server.URL, TLS: config.TLS{Insecure: true}}).proven()

				const count = 5
				var inFlight sync.WaitGroup
				inFlight.Add(count)
				handler.Intercept(func(w http.ResponseWriter, r *http.Request, method string) bool {
					if method != "tools/call" {
						return false
					}
					inFlight.Done()
					inFlight.Wait()
					if event.proxied {
						w.WriteHeader(http.StatusBadGateway)
					} else {
						<-r.Context().Done()
					}
					return true
				})
				errs := make([]error, count+1)
				concurrently(count+1, func(i int) {
					if i < count {
						errs[i] = f.try("write", nil)
						return
					}
					inFlight.Wait()
					if !event.proxied {
						server.CloseClientConnections()
					}
				})
				for _, err := range errs[:count] {
					fails(t, err, mcpkeep.ErrOutcomeUnknown, event.cause)
				}
				handler.Intercept(nil)
				f.text("write", nil)
			})
		})
	}
}
