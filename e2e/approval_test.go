package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// A model is told never to repeat a call that was not approved, so only a refusal may have that cause.
func TestACallerWhoLeavesDuringAnApprovalWasNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, mcptest.New(script{}), config.Server{Untrusted: true}, func(o *mcpkeep.Options) {
			o.Approve = func(ctx context.Context, _ mcpkeep.Approval) error {
				<-ctx.Done()
				return ctx.Err()
			}
		}).ready()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Call(ctx, "mcp__s__write", nil)
		fails(t, err, mcpkeep.ErrNotSent, "caller_deadline")
	})
}
