package conformance_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/crowd"
)

// A seed fixes each client's calls. Half of the seeds share the servers, and half give each client its own.
func TestSimulationOfAGateway(t *testing.T) {
	t.Parallel()
	const seedsForEachOfOurs = 10 // since one of these has many more messages
	sum := crowd.Tally{}
	for seed := *firstSeed; seed <= *firstSeed+*seeds/seedsForEachOfOurs; seed++ {
		synctest.Test(t, func(t *testing.T) {
			tally, faults := simulateGateway(t, uint64(seed))
			for kind, count := range tally {
				sum[kind] += count
			}
			if faults != nil {
				t.Errorf("-first-seed=%d -seeds=1: %d faults:\n%.20000s", seed, len(faults), strings.Join(faults, "\n"))
			}
		})
	}
	t.Log(sum)
	for _, kind := range crowd.Kinds {
		if *seeds >= 100 && sum[kind] == 0 {
			t.Errorf("there were no %s, so that was not tested", kind)
		}
	}
}

func simulateGateway(t *testing.T, seed uint64) (crowd.Tally, []string) {
	var mu sync.Mutex
	var ran []string
	note := func(mark string) {
		mu.Lock()
		defer mu.Unlock()
		ran = append(ran, mark)
	}
	web := serveInMemory(t, &crowd.Server{Ran: note})
	dial := func(_ context.Context, name string) (mcp.Transport, error) {
		if name == "web" {
			return &mcp.StreamableClientTransport{Endpoint: "http://simulated.invalid", HTTPClient: web}, nil
		}
		near, far := net.Pipe()
		go (&crowd.Server{Modern: name == "modern", Ran: note}).Serve(far, far)
		return &mcp.IOTransport{Reader: near, Writer: near}, nil
	}
	servers, cfg := []string{"legacy", "modern", "web"}, &config.Config{Servers: map[string]config.Server{}}
	for _, name := range servers {
		cfg.Servers[name] = config.Server{
			Instance:  []config.Instance{config.Shared, config.PerConversation}[seed%2],
			Transport: config.Custom, Retry: config.Retry{Delay: 100 * time.Millisecond, ProbeDelay: 2 * time.Second},
		}
	}
	g, err := gateway.New(cfg, &gateway.Options{Supervisor: mcpkeep.Options{Transport: dial}})
	assert.NoError(t, err)

	const token = "sesame"
	handler := g.Handler(token)
	clients := &crowd.Crowd{Servers: servers, Seed: seed, Pace: 2 * time.Second, URL: "http://localhost"}
	clients.HTTP = serveInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(w, r)
	}))
	storm, calm := context.WithTimeout(t.Context(), 2*time.Minute)
	defer calm()
	clients.Run(storm)
	assert.NoError(t, g.Close(t.Context()))
	time.Sleep(time.Minute) // for the servers' last jobs
	mu.Lock()
	defer mu.Unlock()
	return clients.Judge(ran)
}

// serveInMemory returns a client that reaches handler by real HTTP, over pipes.
func serveInMemory(t *testing.T, handler http.Handler) *http.Client {
	s := &simServer{sockets: make(chan net.Conn), closed: make(chan struct{})}
	s.server = &http.Server{Handler: handler}
	s.client = &http.Client{Transport: &http.Transport{DialContext: s.dialSocket}}
	go func() { _ = s.server.Serve(pipeListener{s}) }()
	t.Cleanup(s.close)
	return s.client
}
