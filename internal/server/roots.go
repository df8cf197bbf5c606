package server

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const maxRoots = 1000

// SetRoots replaces the roots of all a server's instances. A server learns only in its handshake that it can
// ask for roots, so one that had none is started again.
func (r *Registry) SetRoots(ctx context.Context, server string, roots []*mcp.Root) error {
	copied, err := copyRoots(roots)
	if err != nil {
		return &Failure{Server: server, Cause: fault.BadArguments, Err: err}
	}
	r.changeMu.Lock()
	d, failure := r.Running(server)
	if failure != nil {
		r.changeMu.Unlock()
		return failure
	}
	hadRoots := d.roots() != nil
	d.state.mu.Lock()
	d.state.roots = copied
	d.state.mu.Unlock()
	if !hadRoots {
		leaving := r.install(r.newDefinition(server, *d.Entry(), d.source.Load()))
		r.changeMu.Unlock()
		return awaitGone(ctx, leaving)
	}
	r.changeMu.Unlock()
	var announcing sync.WaitGroup
	for _, l := range d.Leases() {
		announcing.Go(func() { l.announceRootsAndWait(ctx) })
	}
	announcing.Wait()
	return nil
}

// announceRootsAndWait leaves the announcement to the background if there is no connection, or no time.
func (l *Lease) announceRootsAndWait(ctx context.Context) {
	conn := l.Instance.Snapshot().client()
	if conn != nil {
		conn.AnnounceRoots(ctx)
	}
	if conn == nil || ctx.Err() != nil {
		l.rootsChanged()
	}
}

func copyRoots(roots []*mcp.Root) ([]*mcp.Root, error) {
	if len(roots) > maxRoots {
		return nil, fmt.Errorf("there are more than the limit of %d roots", maxRoots)
	}
	copied := make([]*mcp.Root, len(roots))
	for i, root := range roots {
		if root == nil || !strings.HasPrefix(root.URI, "file://") {
			return nil, fmt.Errorf("root %d needs a URI that begins with file://", i+1)
		}
		copied[i] = new(*root)
	}
	return copied, nil
}

// roots returns nil if the server is offered none.
func (d *Definition) roots() []*mcp.Root {
	d.state.mu.Lock()
	roots := d.state.roots
	d.state.mu.Unlock()
	configured := d.Entry().Roots
	if roots != nil || configured == nil {
		return roots
	}
	roots = make([]*mcp.Root, len(configured))
	for i, place := range configured {
		roots[i] = rootOf(place)
	}
	return roots
}

func rootOf(place string) *mcp.Root {
	if strings.HasPrefix(place, "file://") {
		return &mcp.Root{URI: place}
	}
	if absolute, err := filepath.Abs(place); err == nil {
		place = absolute
	}
	path := "/" + strings.TrimPrefix(filepath.ToSlash(place), "/") // a drive letter needs one before it
	return &mcp.Root{URI: (&url.URL{Scheme: "file", Path: path}).String(), Name: filepath.Base(place)}
}

func (l *Lease) rootsChanged() {
	l.rootsUnannounced.Store(true)
	l.announceRoots()
}

// announceRoots tells the server of a change in the background, as soon as it is connected.
func (l *Lease) announceRoots() {
	conn := l.Instance.Snapshot().client()
	if conn == nil || !l.rootsUnannounced.Swap(false) {
		return
	}
	if !conn.Background(conn.AnnounceRoots) {
		l.rootsUnannounced.Store(true)
	}
}
