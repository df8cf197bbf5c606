package catalog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
)

// A project is known by its path, so moving it would make its next start a first use. To prevent that, each
// project's pins have a note of where it was. Those whose project is no longer there are orphans, and a first use
// takes them over if they have a tool in common with it. A wrong guess can only withhold a tool until it is accepted.
const (
	noteName     = "project"
	noteVersion  = 1
	maxNoteBytes = 64 << 10
	maxOrphans   = 16
)

type projectNote struct {
	Version int    `json:"version"`
	Config  string `json:"config"`
	Folder  string `json:"folder,omitempty"` // see config.Origin.Project
}

// noteProject must come before pins are written.
func (f files) noteProject() error {
	if projectOf(f.origin) == noProject {
		return nil
	}
	data, _ := json.Marshal(projectNote{noteVersion, f.origin.Path, f.origin.Project}) // plain data
	return statefile.Write(filepath.Join(filepath.Dir(string(f.pins)), noteName), data)
}

// hasMoved reports whether the project that a folder of pins was made for is no longer where it was.
func hasMoved(folder string) bool {
	var note projectNote
	data, err := textfile.ReadFile(filepath.Join(folder, noteName), maxNoteBytes)
	if err != nil || json.Unmarshal(data, &note) != nil || note.Version != noteVersion {
		return false
	}
	_, err = os.Stat(note.Config)
	return os.IsNotExist(err) || !strings.HasSuffix(folder, projectOf(config.Origin{Path: note.Config, Project: note.Folder}))
}

// orphanedPins returns those that servers of this name and profile have left behind, the latest first.
func (f files) orphanedPins() (orphans []*pins.Set) {
	profile, name := filepath.Dir(string(f.inheritedPins)), filepath.Base(string(f.pins))
	folders, _ := os.ReadDir(filepath.Dir(profile)) // there may be none yet
	var paths []string
	written := map[string]time.Time{}
	for _, entry := range folders {
		folder := filepath.Join(filepath.Dir(profile), entry.Name())
		path := filepath.Join(folder, name)
		if info, err := os.Stat(path); err == nil && strings.HasPrefix(folder, profile+"-") && hasMoved(folder) {
			paths, written[path] = append(paths, path), info.ModTime()
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return written[b].Compare(written[a]) })
	for _, path := range paths[:min(len(paths), maxOrphans)] {
		orphans = append(orphans, pins.File(path).Refresh(nil))
	}
	return orphans
}

// findOrphans readies a server that has no pins for its first use.
func (c *Catalog) findOrphans(s *serverTools) {
	if c.pinsOf(s) != nil {
		return
	}
	orphans := s.files.orphanedPins()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.orphans = orphans
}

// pinFirstList gives a server its first pins. The caller holds mu.
func (s *serverTools) pinFirstList(tools []listing.Tool) {
	orphans := s.orphans
	s.orphans = nil
	for _, orphan := range orphans {
		if slices.ContainsFunc(tools, func(tool listing.Tool) bool { return orphan.Definition(tool.Name) != nil }) {
			s.pins = orphan.With(nil)
			s.logger.Info("the pins of a project that has moved were taken over", "tools", s.pins.Len())
			return
		}
	}
	s.pins = s.pins.With(tools)
	s.logger.Info("the tools were pinned on first use", "tools", len(tools))
}
