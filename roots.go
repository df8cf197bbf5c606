package mcpkeep

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const maxRoots = 1000

// SetRoots replaces a server's roots, which are the folders that it is told it may work in, and tells
// it of the change. Each has a file:// URI, and there may be 1,000. They stand in place of the entry's
// own until the server is removed. SetRoots gives a connected server a moment to take them in.
//
// A server learns only in its handshake that it can ask for roots. So if it had none, SetRoots starts
// it again, as [Supervisor.Apply] does a changed entry; an entry with empty Roots that are not nil avoids that.
func (s *Supervisor) SetRoots(ctx context.Context, server string, roots ...*mcp.Root) error {
	copied, err := copyRoots(roots)
	if err != nil {
		return &Error{Server: server, Cause: fault.BadArguments, Err: err}
	}
	s.changeMu.Lock()
	e, refusal := s.running(server)
	if refusal != nil {
		s.changeMu.Unlock()
		return refusal
	}
	hadRoots := e.roots() != nil
	e.standing.mu.Lock()
	e.standing.roots = copied
	e.standing.mu.Unlock()
	if hadRoots {
		s.changeMu.Unlock()
		e.announceRootsAndWait(ctx)
		return nil
	}
	old := s.install(s.newEntry(server, *e.config(), e.source.Load()))
	s.changeMu.Unlock()
	s.observers.wake()
	return awaitGone(ctx, []*entry{old})
}

// announceRootsAndWait leaves the announcement to the background if there is no connection, or no time.
func (e *entry) announceRootsAndWait(ctx context.Context) {
	conn := e.lease.Driver.Snapshot().Conn()
	if conn != nil {
		conn.AnnounceRoots(ctx)
	}
	if conn == nil || ctx.Err() != nil {
		e.rootsChanged()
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
func (e *entry) roots() []*mcp.Root {
	e.standing.mu.Lock()
	roots := e.standing.roots
	e.standing.mu.Unlock()
	configured := e.config().Roots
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

func (e *entry) rootsChanged() {
	e.rootsUnannounced.Store(true)
	e.announceRoots()
}

// announceRoots tells the server of a change in the background, as soon as it is connected.
func (e *entry) announceRoots() {
	conn := e.lease.Driver.Snapshot().Conn()
	if conn == nil || !e.rootsUnannounced.Swap(false) {
		return
	}
	if !conn.Background(conn.AnnounceRoots) {
		e.rootsUnannounced.Store(true)
	}
}
