package dial

import (
	"context"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/transport"
)

// These methods are a dial as its handshake sees it. client.DialHooks documents them.

func (d *dial) Dialer(ctx context.Context, overSSE bool) (transport.Dialer, *fault.Error) {
	server, step := d.server, StepHandshake
	if overSSE {
		server.Transport = config.SSE
	}
	if server.Transport == config.Stdio {
		step = StepSpawn
		d.Connector.Stderr.Reset()
		d.enter(step)
	}
	dialer, failure := d.dialerFor(ctx, server)
	if failure != nil {
		return nil, failure
	}
	// A guess at SSE shows in the status only once it has found a stream.
	d.transport = TransportOf(server)
	d.update(func(i *Info) { i.Step, i.Identity = step, dialer.Identity() })
	return dialer, nil
}

func (d *dial) dialerFor(ctx context.Context, server config.Server) (transport.Dialer, *fault.Error) {
	if server.Transport == config.Custom {
		return d.customDialer(ctx)
	}
	if err := server.Validate(); err != nil { // the host's resolver may have returned anything
		return nil, &fault.Error{Class: fault.Fatal, Cause: fault.InvalidConfig, Err: err}
	}
	dialer, err := transport.NewDialer(server)
	if err != nil {
		return nil, fault.From(err, fault.Fatal, fault.InvalidConfig)
	}
	return dialer, nil
}

func (d *dial) customDialer(ctx context.Context) (transport.Dialer, *fault.Error) {
	t, err := guard.Await(ctx, d.Waits.HostGrace, func() (mcp.Transport, error) { return d.Transport(ctx, d.name) })
	if err != nil {
		return nil, fault.OnDial(fault.From(err, fault.Lost, fault.ConnectionBroken))
	}
	// It may be a nil pointer.
	dialer, err := guard.Call(func() (transport.Dialer, error) { return transport.DialerOf(t), nil })
	if t == nil || err != nil {
		return nil, fault.New(fault.Fatal, fault.InvalidConfig, "Options.Transport returned no transport")
	}
	return dialer, nil
}

func (d *dial) Opened(pid int) {
	d.update(func(i *Info) { i.Step, i.Transport = StepHandshake, d.transport })
	if d.slot != nil {
		d.slot.releaseWhenIdle(pid)
	}
}

func (d *dial) Discarded(err error) {
	if err != nil {
		d.logger.Warn("a failed dial did not close cleanly", "error", err)
	}
	d.Connector.Stderr.Flush()
}

func (d *dial) Stderr() io.Writer { return d.stderr }

func (d *dial) Probing() (over func(client.ProbeOutcome)) {
	if d.server.Transport != config.Stdio {
		return func(client.ProbeOutcome) {}
	}
	return d.stderr.probing()
}

func (d *dial) Noise() {
	if d.Skipped.Add(1) == 1 {
		d.logger.Warn("the server sends output that is not JSON-RPC; it is skipped, and counted in status")
	}
}
