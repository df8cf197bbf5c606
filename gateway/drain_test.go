package gateway_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// withCallUnderWay gives a call that will ask its client a question, once proceed has been called.
func withCallUnderWay(t *testing.T, test func(t *testing.T, g *gateway.Gateway, s site, result <-chan string, proceed func())) {
	for _, version := range []string{legacy, modern} {
		t.Run(version, func(t *testing.T) {
			server, arrived := keeptest.New(nil), make(chan struct{})
			waiting, proceed := context.WithCancel(t.Context())
			defer proceed()
			addQuestion(server, func() {
				close(arrived)
				<-waiting.Done()
			})
			g := standIn(t, config.Server{Protocol: config.Legacy}, server.Transport)
			s, result := listen(t, g, ""), make(chan string, 1)
			session := s.connect(version, "Ada")
			go func() { result <- textOf(t, session, "ask") }()
			<-arrived
			must(t, g.Ready())
			test(t, g, s, result, proceed)
		})
	}
}

func TestShutdownLetsACallAskItsClientAndFinish(t *testing.T) {
	withCallUnderWay(t, func(t *testing.T, g *gateway.Gateway, s site, result <-chan string, proceed func()) {
		other, shutdown := s.post(initialize).session, make(chan error, 1)
		go func() { shutdown <- g.Shutdown(t.Context()) }()
		for g.Ready() == nil {
			time.Sleep(time.Millisecond)
		}
		if got := s.post(initialize); got.status != http.StatusServiceUnavailable {
			t.Errorf("a new client got %d %s", got.status, got.body)
		}
		contains(t, s.post(encode(legacy, "", 2, "tools/call", `"name":"ask"`), other).body, "shutting down", "not_sent")
		proceed()
		contains(t, <-result, "hello Ada")
		must(t, <-shutdown)
	})
}

func TestShutdownAnswersTheCallsThatOutlastIt(t *testing.T) {
	withCallUnderWay(t, func(t *testing.T, g *gateway.Gateway, _ site, result <-chan string, _ func()) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := g.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Shutdown: %v", err)
		}
		contains(t, <-result, "may have run")
	})
}
