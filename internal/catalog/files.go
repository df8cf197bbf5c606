package catalog

import (
	"os"
	"path/filepath"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
)

// files says where one server's records are. They belong to a profile, a project and the entry's name, and not to
// its command or URL: a new version in the arguments is just when a definition must be compared with the old one.
//
// The first release kept them by profile and name alone. Nothing tells whose those are, so every project
// inherits them until it has its own, and none writes to them.
type files struct {
	origin              config.Origin
	seen, inheritedSeen string
	pins, inheritedPins pins.File
}

// filesOf returns none if there is no disk.
func (d *disk) filesOf(cfg *config.Config, server string) files {
	if d == nil {
		return files{}
	}
	origin, _ := cfg.Origin(server)
	shared := statefile.Name(d.profile)
	own := shared + "-" + projectOf(origin)
	path := func(kind, folder string) string {
		return filepath.Join(d.stateDir, kind, folder, statefile.Name(server)+".json")
	}
	return files{
		origin: origin,
		seen:   path("seen", own), inheritedSeen: path("seen", shared),
		pins: pins.File(path("pins", own)), inheritedPins: pins.File(path("pins", shared)),
	}
}

// noProject is that of all entries from a pipe, or from the program itself.
const noProject = "0000000000000000"

// projectOf returns a digest of the file that an entry came from, by whatever route its folder was reached.
func projectOf(origin config.Origin) string {
	if info, err := os.Stat(origin.Path); origin.Path == "" || err == nil && !info.Mode().IsRegular() {
		return noProject
	}
	// A link to the file itself is not followed: deployments keep the link, and replace what it leads to.
	folder, file := filepath.Split(origin.Path)
	return statefile.Digest(statefile.RealPath(folder), file, statefile.RealPath(origin.Project))[:len(noProject)]
}
