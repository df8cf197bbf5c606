package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
)

// maxRuleFileBytes allows for ~/.claude.json, which also holds each project's history.
const maxRuleFileBytes = 64 << 20

// A ruleFile is another of a client's files, which can restrict the servers of the one being loaded.
type ruleFile struct {
	// path may end in *.EXTENSION, for all such files in a folder.
	path string
	// pick returns the rules of a file that does not hold them as the client's settings do.
	pick func(root *node) *node
}

func ruleFilesAt(paths ...string) (files []ruleFile) {
	for _, path := range paths {
		files = append(files, ruleFile{path: path})
	}
	return files
}

// list returns the files that f stands for. A path that is not absolute comes of a user who has no home.
func (f ruleFile) list() (files []ruleFile) {
	if !filepath.IsAbs(f.path) {
		return nil
	}
	folder, name := filepath.Split(f.path)
	extension, many := strings.CutPrefix(name, "*")
	if !many {
		return []ruleFile{f}
	}
	entries, _ := os.ReadDir(folder) // most such folders do not exist
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), extension) && !strings.HasPrefix(entry.Name(), ".") {
			files = append(files, ruleFile{folder + entry.Name(), f.pick})
		}
	}
	return files
}

// read returns no rules for a file that is missing or empty.
func (f ruleFile) read() (*node, error) {
	text, err := readSideFile(f.path, maxRuleFileBytes)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && len(bytes.TrimSpace(text)) == 0 {
		return &node{}, nil
	} else if err != nil {
		return nil, err
	}
	root, err := parseTree(f.path, text)
	if err != nil {
		return nil, fileProblem(f.path, err)
	}
	if f.pick != nil {
		root = f.pick(root)
	}
	return withoutLines(root), nil
}

// withoutLines copies a tree, whose lines a problem would take for those of the file being loaded.
func withoutLines(n *node) *node {
	bare := &node{kind: n.kind, text: n.text}
	for _, item := range n.items {
		bare.items = append(bare.items, withoutLines(item))
	}
	for _, m := range n.members {
		bare.members = append(bare.members, member{key: m.key, value: withoutLines(m.value)})
	}
	return bare
}

// readRuleFiles joins the client's other files to this one, in the client's order of precedence, lowest first.
func (d *document) readRuleFiles() error {
	d.settings, d.overrides, d.view = &node{kind: mapping}, &node{kind: mapping}, view{}
	if d.client.ruleFiles != nil {
		d.ruleFiles = d.client.ruleFiles(d)
	}
	seen := map[string]bool{}
	for _, pattern := range d.ruleFiles {
		for _, file := range pattern.list() {
			if file.pick == nil && seen[file.path] {
				continue
			}
			root := d.root
			if !samePath(file.path, d.absolute) {
				info, _ := os.Stat(file.path)
				var err error
				if root, err = file.read(); err != nil {
					return Problem{Message: fmt.Sprintf("the client's rules for these servers cannot be read: %v", err)}
				}
				if info != nil {
					d.view[file.path] = sighting{info: info, rules: root}
				}
				if seen[d.absolute] {
					d.overrides.members = append(d.overrides.members, root.members...)
				}
			} else if file.pick != nil {
				continue
			}
			seen[file.path] = true
			d.settings.members = append(d.settings.members, root.members...)
		}
	}
	if !seen[d.absolute] {
		d.settings.members = append(d.settings.members, d.root.members...)
	}
	return nil
}

// overriding returns the values that the client's other files give to one of the entry's keys.
func (e *entry) overriding(key string) []*node {
	files := e.overrides
	if e.client.joinsEntries && !e.node.has(key) {
		files = e.settings
	}
	return files.all(cmp.Or(e.client.root, "mcp_servers"), e.name, key)
}

// variablePath returns the path that one of the client's variables names, or "" if it is not set.
func (d *document) variablePath(variable string) string {
	path, _ := d.loader.Lookup(variable)
	return d.inProject(path)
}

// inProject makes a path absolute as a client that runs in the project would. An empty path stays empty.
func (d *document) inProject(path string) string {
	if path = homedir.Expand(path); path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(d.project, path)
}

// userFolder returns the folder that a variable names, or else one in the user's home.
func (d *document) userFolder(variable, inHome string) string {
	return cmp.Or(d.variablePath(variable), homeFolder(inHome))
}

func homeFolder(name string) string {
	home, _ := os.UserHomeDir() // see ruleFile.list
	return filepath.Join(home, name)
}

// systemFolder picks where an administrator keeps a client's settings.
func systemFolder(linux, mac, windows string) string {
	return cmp.Or(map[string]string{"darwin": mac, "windows": windows}[runtime.GOOS], linux)
}

// projectInUse is the workspace of a file that is a project's own, and the project for any other.
func (d *document) projectInUse(clientFolder string) string {
	if filepath.Base(d.folder()) == clientFolder && !d.isUsersOwn(d.workspace) || d.isProjectFile() {
		return d.workspace
	}
	return d.project
}

// fromRepository returns the folders from the top of folder's Git checkout down to folder, or else folder alone.
func fromRepository(folder string) []string {
	for folders := []string{folder}; ; folders = slices.Insert(folders, 0, filepath.Dir(folders[0])) {
		if _, err := os.Lstat(filepath.Join(folders[0], ".git")); err == nil {
			return folders
		}
		if filepath.Dir(folders[0]) == folders[0] {
			return []string{folder}
		}
	}
}

// ruleFilesIn lists files of those names in each of the folders.
func ruleFilesIn(folders []string, names ...string) (files []ruleFile) {
	for _, folder := range folders {
		for _, name := range names {
			files = append(files, ruleFile{path: filepath.Join(folder, name)})
		}
	}
	return files
}

// userAndProject lists files of those names in the user's folder for a client, and then in the project's.
func userAndProject(d *document, client string, names ...string) []ruleFile {
	user := filepath.Join(d.userFolder("XDG_CONFIG_HOME", ".config"), client)
	return ruleFilesIn([]string{user, filepath.Join(d.workspace, "."+client)}, names...)
}
