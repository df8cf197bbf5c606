package dial

import "github.com/mcpkeep/mcpkeep/internal/child/stderrlog"

// LogPath returns the file that a child's stderr goes to, or "" if there is no state directory.
func (c *Connector) LogPath() string {
	if c.StateDir == "" {
		return ""
	}
	file, _ := c.entryFile()
	return stderrlog.OwnPath(c.StateDir, c.name, file.Path)
}
