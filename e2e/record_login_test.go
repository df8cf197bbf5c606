package e2e

import (
	"context"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
)

func TestAHandshakeIsNotRecordedForALoginThatCameAfterIt(t *testing.T) {
	p := withOnlyAURL(t, "/mcp", settings{Points: true}).login()
	p.entry.Lazy = true
	p.start(func(o *mcpkeep.Options) {
		o.SetUp = func(context.Context, string, *mcp.ClientSession) error {
			p.Expire(false) // so that the next request reads the store
			p.login()
			return nil
		}
	}).ready().close()
	equal(t, "dials under the later login", p.start().ready().status().Dials, 1)
}
