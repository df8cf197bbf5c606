package dial

import "github.com/mcpkeep/mcpkeep/internal/child/stderrlog"

// routeStderr comes before the first child, by when it is known whose the entry is.
func (c *Connector) routeStderr() {
	if c.StateDir != "" {
		file, _ := c.entryFile()
		c.Stderr.LogTo(stderrlog.OwnPath(c.StateDir, c.name, file.Path))
	}
}
