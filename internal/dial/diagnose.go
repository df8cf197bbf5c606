package dial

import (
	"context"
	"net/http"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/transport"
)

// diagnose takes a second look at a URL whose handshake has failed, for a cause that says more.
func (d *dial) diagnose(ctx context.Context, failure *fault.Error) *fault.Error {
	if d.server.URL == "" || d.server.SkipPreflight {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, min(d.Waits.Preflight, d.server.ConnectTimeout/2))
	defer cancel()
	notHere := []int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}
	mayBeTLS := failure.Status == http.StatusBadRequest || failure.Cause == fault.ConnectionBroken
	switch {
	case slices.Contains(notHere, failure.Status) && d.servesWebPage(ctx):
		return fault.New(fault.Fatal, fault.NotMCP,
			"the URL serves a web page, not MCP; the endpoint often ends in /mcp or /sse")
	case mayBeTLS && httpnet.WantsTLS(ctx, d.server.URL):
		return fault.New(fault.Fatal, fault.NotMCP, "the port speaks TLS; should the URL begin with https://?")
	}
	return failure
}

func (d *dial) servesWebPage(ctx context.Context) bool {
	dialer, err := transport.NewDialer(d.server)
	return err == nil && transport.ServesWebPage(ctx, dialer, transport.Env{Waits: d.Waits, Tolerated: &d.Tolerated})
}
