package oauth

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states/challenges"
)

type (
	challengeTrace = check.Trace[challenges.State, challenges.Event, challenges.Guard, challenges.Effect]
	challengeStep  = check.Step[challenges.State, challenges.Event, challenges.Guard, challenges.Effect]
)

// Each trace is one request. The model lets a fact change between two answers, so each answer goes to a client
// that is in the state which its facts presume. An effect succeeds if the store has a newer token.
func TestTheChallengesTracesThroughAnswered(t *testing.T) {
	tracetest.Each(t, challenges.Table, "../../states/challenges/testdata/generated", func(t *testing.T, trace *challengeTrace) {
		synctest.Test(t, func(t *testing.T) {
			w, run := newWorld(t, nil), tracetest.Watch(t, &challenges.Table, trace)
			run.AnyMachine = true
			for retries, step := range slices.Clone(trace.Steps) {
				if step.Event == challenges.NoToken { // it has been raised with the step before
					break
				}
				fails := run.Ahead(1).Event == challenges.NoToken
				c, response := w.clientFor(t, step, !fails), responseFor(step)
				again, err := c.Answered(t.Context(), "sent", &response, retries)
				if again != (!step.To.Final() && !fails) || err != nil && !fails {
					t.Errorf("line %d: %v: again is %t, with %v", step.Line, step, again, err)
				}
				if step.Event == challenges.Admitted { // the one row that is taken without a machine
					trace.Steps = trace.Steps[:retries]
				}
			}
			run.Check(t)
		})
	})
}

func (w *world) clientFor(t *testing.T, step challengeStep, hasNewerToken bool) *Client {
	o := config.OAuth{Flow: config.ClientCredentials, ClientID: "c", ClientSecret: "secret"}
	if slices.Contains(step.Facts, challenges.Consented) {
		o = config.OAuth{Flow: config.Browser}
	}
	c := w.client("https://server.test/mcp", o, &MemoryStore{})
	c.Optional = slices.Contains(step.Facts, challenges.NoLogin)
	sent := grant{AccessToken: "sent", Bound: step.Event == challenges.Nonce || slices.Contains(step.Facts, challenges.Bound)}
	if !slices.Contains(step.Facts, challenges.NewScope) {
		sent.Scopes = []string{"write"}
	}
	stored := grant{AccessToken: sent.AccessToken}
	if hasNewerToken {
		stored.AccessToken = "newer"
	}
	if hasNewerToken || !c.Optional {
		must(t, c.update(t.Context(), false, func(ctx context.Context, r record) error {
			return c.write(ctx, r.with("https://issuer.test", stored))
		}))
	}
	if c.held.Store(&sent); c.Optional {
		c.held.Store(nil)
	}
	return c
}

func responseFor(step challengeStep) http.Response {
	response := http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{}}
	const wantsScope = `Bearer error="insufficient_scope", scope="write"`
	switch step.Event {
	case challenges.Admitted:
		response.StatusCode = http.StatusOK
	case challenges.Forbidden:
		response.StatusCode = http.StatusForbidden
	case challenges.Nonce:
		response.Header.Set("WWW-Authenticate", `DPoP error="use_dpop_nonce"`)
		response.Header.Set("DPoP-Nonce", "n")
	case challenges.NeedsScope:
		response.StatusCode = http.StatusForbidden
		response.Header.Set("WWW-Authenticate", wantsScope)
	case challenges.Unauthorized, challenges.NoToken:
		if slices.Contains(step.Facts, challenges.NewScope) {
			response.Header.Set("WWW-Authenticate", wantsScope)
		}
	}
	return response
}
