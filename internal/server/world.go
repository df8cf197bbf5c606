package server

import (
	"context"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/dial"
)

// World is all the I/O that an instance's lifecycle needs, so that traces can replay through the real loop.
// It is called only off the loop, apart from Subscribed.
type World interface {
	// Dial returns a connection and its first tool list. It leaves nothing behind if it fails.
	Dial(ctx context.Context, dial *Dial) (Live, *listing.Listing, *fault.Error)
	// Cached returns the list that stands in for a server which is not lazy, until it connects, or nil.
	Cached(ctx context.Context) *listing.Listing
	// Enabled reports whether the config's source still wants the server.
	Enabled() bool
	// Subscribed reports whether the host waits for updates, which only a connection can bring.
	Subscribed() bool
	// AwaitLogin reports true when a new login appears, and false if none can or ctx ends.
	AwaitLogin(ctx context.Context) bool
	// Explain returns a failure as it may be shown: redacted, and with what would help.
	Explain(*fault.Error) *fault.Error
	// Close is called once the last connection has been closed.
	Close()
}

// Records is the I/O that a lazy instance needs besides. *dial.Recorder documents the methods. Only Speaks is called
// on the loop. Whoever is given a release holds a turn that other processes wait for, and must end it.
type Records interface {
	Open(ctx context.Context) (stored *listing.Listing, release func())
	Review(ctx context.Context) (current *listing.Listing, release func())
	Speaks() bool
}

// Live is a connection as the lifecycle needs it. *client.Client documents the methods.
type Live interface {
	Serve(client.Events)
	Keepalive(context.Context) *fault.Error
	Frozen() bool
	List(context.Context) (*listing.Listing, *fault.Error)
	Pauses() *timing.Pauses
	Close() error
	// Unwrap returns what calls are sent through.
	Unwrap() *client.Client
}

// world is the real World. recorder is nil if the entry has no record.
type world struct {
	*dial.Connector
	recorder *dial.Recorder
}

func (w world) Cached(ctx context.Context) *listing.Listing {
	if w.recorder == nil {
		return nil
	}
	stored, release := w.recorder.Open(ctx)
	release()
	return stored
}

func (w world) Dial(ctx context.Context, d *Dial) (Live, *listing.Listing, *fault.Error) {
	live, tools, failure := w.Connector.Dial(ctx, d, w.recorder)
	if failure != nil {
		return nil, nil, failure
	}
	return live, tools, nil
}
