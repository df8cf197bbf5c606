package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// withOtherCallsErrors runs a test with each kind of error that a host's function can get from a call of its own.
func withOtherCallsErrors(t *testing.T, test func(t *testing.T, inner error)) {
	synctest.Test(t, func(t *testing.T) {
		other := inMemory(t, mcptest.New(script{}), config.Server{})
		_, notSent := other.CallRemote(t.Context(), "nobody", "write", nil)
		fails(t, notSent, mcpkeep.ErrNotSent, "unknown_server")
		unknown := other.try("write", args{Then: "die"})
		fails(t, unknown, mcpkeep.ErrOutcomeUnknown, "connection_broken")
		for _, inner := range []error{
			notSent, unknown, fmt.Errorf("wrapped: %w", notSent), errors.Join(unknown, notSent), mcpkeep.ErrNotSent,
		} {
			test(t, inner)
		}
	})
}

func TestAnInterceptorsErrorTellsOfTheOuterCall(t *testing.T) {
	withOtherCallsErrors(t, func(t *testing.T, inner error) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{}, func(o *mcpkeep.Options) {
			o.Intercept = func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
				if r.Tool() == "echo" {
					return nil, inner
				}
				_, own := next(ctx, r)
				return nil, errors.Join(own, inner)
			}
		})
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "host_error")
		fails(t, f.try("write", args{ID: "1"}), mcpkeep.ErrOutcomeUnknown, "host_error")
		equal(t, "runs", server.Count("write 1"), 1)
		for _, then := range []string{"die", "rpc_error"} {
			err := f.try("write", args{Then: then})
			equal(t, "not sent, after "+then, errors.Is(err, mcpkeep.ErrNotSent), false)
		}
	})
}

func TestDosErrorTellsOfItsOwnRequests(t *testing.T) {
	withOtherCallsErrors(t, func(t *testing.T, inner error) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{})
		err := f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "write", Arguments: args{ID: "1"}})
			must(t, err)
			return inner
		})
		fails(t, err, mcpkeep.ErrOutcomeUnknown, "host_error")
		equal(t, "runs", server.Count("write 1"), 1)
		err = f.Do(t.Context(), "s", func(context.Context, *mcp.ClientSession) error { return inner })
		fails(t, err, mcpkeep.ErrNotSent, "host_error")
	})
}

func TestNoOtherFunctionsErrorChangesACallsOutcome(t *testing.T) {
	withOtherCallsErrors(t, func(t *testing.T, inner error) {
		refusing := inMemory(t, mcptest.New(script{}), config.Server{Untrusted: true}, func(o *mcpkeep.Options) {
			o.Approve = func(context.Context, mcpkeep.Approval) error { return inner }
		})
		fails(t, refusing.try("write", nil), mcpkeep.ErrNotSent, "not_approved")

		asking := sdkInMemory(t, true, config.Server{}, func(o *mcpkeep.Options) {
			o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) { return nil, inner }
		})
		fails(t, asking.try("ask", nil), mcpkeep.ErrOutcomeUnknown, "host_error")

		unresolved := inMemory(t, nil, config.Server{Retry: quickRetry()}, func(o *mcpkeep.Options) {
			o.Resolve = func(_ context.Context, _ string, s config.Server) (config.Server, error) { return s, inner }
		})
		unresolved.reaches(states.Parked)
		fails(t, unresolved.try("write", nil), mcpkeep.ErrNotSent, "resolve_failed")
	})
}
