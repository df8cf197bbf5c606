package dial

import (
	"context"
	"io"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
)

// routeStderr comes before the first child, by when it is known whose the entry is.
func (c *Connector) routeStderr(ctx context.Context) {
	c.Stderr.LogTo(c.LogPath())
	if c.StderrOf == nil || c.server.Transport != config.Stdio {
		return
	}
	out, err := guard.Await(ctx, c.Waits.HostGrace, func() (io.Writer, error) { return c.StderrOf(c.name), nil })
	if err != nil {
		c.logger.Error("Options.Stderr failed, so this child's stderr is not passed on", "error", err)
	} else if out != nil {
		c.Stderr.EchoTo(out)
	}
}

// LogPath returns the file that a child's stderr goes to, or "" if there is no state directory.
func (c *Connector) LogPath() string {
	if c.StateDir == "" {
		return ""
	}
	file, _ := c.entryFile()
	return stderrlog.OwnPath(c.StateDir, c.name, file.Path)
}
