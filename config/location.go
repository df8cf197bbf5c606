package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
)

// A location is where a file is, and where it is used from. It is settled at the first load, so that a
// program that then changes its folder still rereads the same file in the same way.
type location struct {
	name     string // as given
	absolute string
	project  string // Loader.Workspace, or else the working directory
}

func (l Loader) locationOf(name string) (location, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return location{}, fileProblem(name, err)
	}
	// A program may run in a folder that is gone, and still load a file that does not need it.
	project, _ := filepath.Abs(l.Workspace)
	return location{name: name, absolute: absolute, project: cmp.Or(project, filepath.Dir(absolute))}, nil
}

func (l location) folder() string { return filepath.Dir(l.absolute) }

// findWorkspace returns the folder that the file's relative paths and ${workspaceFolder} refer to.
func (d *document) findWorkspace() string {
	folder := d.folder()
	switch {
	case d.loader.Workspace != "":
		return d.project
	case slices.Contains([]string{".vscode", ".cursor", ".gemini", ".claude"}, filepath.Base(folder)):
		return filepath.Dir(folder)
	case d.client.folder == "":
		return folder
	}
	for _, own := range []string{folder, filepath.Dir(folder)} { // as in .continue/mcpServers
		if filepath.Base(own) == d.client.folder {
			folder = filepath.Dir(own)
		}
	}
	if d.isUsersOwn(folder) {
		return d.project
	}
	return folder
}

// isUsersOwn reports whether settings in that folder are for every project.
func (d *document) isUsersOwn(folder string) bool {
	home, _ := os.UserHomeDir()
	settings, _ := d.loader.Lookup("XDG_CONFIG_HOME")
	parent := filepath.Dir(folder)
	return folder == filepath.Clean(home) || filepath.Base(parent) == ".config" || parent == filepath.Clean(settings)
}
