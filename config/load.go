package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// Loader reads config files. The zero value is what [Load] uses. It is safe for concurrent use if
// its functions are.
type Loader struct {
	// Dialect names the file's format. Empty detects it from the content and the file's name.
	Dialect Dialect
	// Lookup resolves ${NAME}. Nil reads the process's environment.
	Lookup func(name string) (value string, ok bool)
	// Input resolves VS Code's ${input:id} and its like in other clients. Nil fails the entries that use one.
	// It is called once for each id that an enabled entry uses. Like Lookup, it is called again,
	// perhaps from another goroutine, whenever Refresh or Watch finds that the file has changed.
	Input func(id string) (string, error)
	// Workspace is ${workspaceFolder}, made absolute. Empty means the file's folder, or the one above
	// it if that is a client's own, such as .vscode. It is also the project in use, for a file that
	// serves many, such as ~/.claude.json. There, empty means the working directory.
	Workspace string
}

// Load reads the file at path with the default [Loader].
func Load(path string) (*Config, error) { return Loader{}.Load(path) }

// Load reads the file at path. An error, a [Problem], means that the whole file is unusable; one
// bad entry only sets that entry's Err. For a missing file it matches [fs.ErrNotExist].
// The config remembers its source: see [Config.Refresh] and [Config.Watch].
func (l Loader) Load(path string) (*Config, error) {
	from, err := l.locationOf(path)
	if err != nil {
		return nil, err
	}
	return (&source{loader: l, location: from}).load()
}

// Parse is Load for data that is not in a file. The name appears in problems, and stands for the path
// in detecting the format, the dialect and the workspace. The config has no source to refresh or watch.
func (l Loader) Parse(name string, data []byte) (*Config, error) {
	text, err := textfile.Read(bytes.NewReader(data), maxFileBytes)
	if err != nil {
		return nil, fileProblem(name, err)
	}
	from, err := l.locationOf(name)
	if err != nil {
		return nil, err
	}
	return l.parse(from, text)
}

// unreadable lets errors.Is find fs.ErrNotExist behind a Problem.
type unreadable struct {
	Problem
	cause error
}

func (u unreadable) Unwrap() []error { return []error{u.Problem, u.cause} }

func fileProblem(file string, err error) error {
	if p, ok := errors.AsType[Problem](err); ok {
		p.File, p.Message = file, redact.Printable(p.Message)
		return p
	}
	if encoding, ok := errors.AsType[*textfile.EncodingError](err); ok {
		return Problem{File: file, Line: encoding.Line, Message: textfile.Advice}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return unreadable{Problem{File: file, Message: pathErr.Err.Error()}, err}
	}
	return Problem{File: file, Message: err.Error()}
}

func (l Loader) parse(from location, text []byte) (*Config, error) {
	doc, err := l.open(from, text)
	if err != nil {
		return nil, fileProblem(from.name, err)
	}
	return doc.config(), nil
}

func (d *document) config() *Config {
	cfg := &Config{
		Servers: make(map[string]Server, len(d.servers.members)),
		Path:    d.name, Dialect: d.client.name, Warnings: d.warnings,
	}
	for _, m := range d.servers.members {
		server, warnings := d.decodeEntry(m)
		cfg.Servers[m.key] = server
		cfg.Warnings = append(cfg.Warnings, warnings...)
	}
	d.servers.distinct(func(m member, message string) {
		cfg.Servers[m.key] = Server{Err: Problem{File: d.name, Line: m.line, Server: m.key, Message: message}}
	})
	return cfg
}

// open settles all that the file's entries share.
func (l Loader) open(from location, text []byte) (*document, error) {
	if l.Lookup == nil {
		l.Lookup = os.LookupEnv
	}
	root, err := parseTree(from.name, text)
	if err != nil {
		return nil, err
	}
	doc := &document{location: from, loader: l, root: root, answers: map[string]answer{}, dotenvs: map[string]dotenv{}}
	if err := doc.locate(isTOML(from.name, text)); err != nil {
		return nil, err
	}
	if n := len(doc.servers.members); n > maxServers {
		return nil, Problem{Message: fmt.Sprintf("%d servers; the limit is %d", n, maxServers)}
	}
	namesPlugin := bytes.Contains(text, []byte("${CLAUDE_PLUGIN_")) && !hasProjects(root)
	doc.plugin = doc.mayBeClaudes() && (namesPlugin || doc.bare && doc.client.name == Claude)
	doc.workspace = doc.findWorkspace()
	if err := doc.readRuleFiles(); err != nil {
		return nil, err
	}
	doc.rules, doc.ownRules = doc.readRules(doc.settings), doc.readRules(doc.root)
	return doc, nil
}

var serversTable = lazy.Regexp(`(?m)^\[mcp_servers[.\]]`)

// isTOML goes by the name, or else by a line that no other format has.
func isTOML(name string, text []byte) bool {
	return strings.EqualFold(filepath.Ext(name), ".toml") || serversTable().Match(text)
}

func parseTree(name string, text []byte) (*node, error) {
	start := bytes.TrimSpace(text)
	switch extension := strings.ToLower(filepath.Ext(name)); {
	case len(start) == 0 && extension == ".toml":
		return nil, Problem{Message: "the file is empty; a config with no servers is written [mcp_servers]"}
	case len(start) == 0:
		return nil, Problem{Message: `the file is empty; a config with no servers is written {"mcp_servers": {}}`}
	case bytes.HasPrefix(start, []byte("```")):
		line := 1 + bytes.Count(text[:bytes.IndexByte(text, '`')], []byte("\n"))
		return nil, Problem{
			Line: line, Message: "a Markdown code fence was pasted with the config; delete both ``` lines",
		}
	case isTOML(name, text):
		return parseTOML(text)
	case extension == ".json" || extension == ".jsonc":
		return parseJSON(text)
	case looksLikeJSON(text):
		// The YAML parser misreads some valid JSON, so it only gets what is not JSON.
		root, err := parseJSON(text)
		if err == nil || (extension != ".yaml" && extension != ".yml") {
			return root, err
		}
	}
	return parseYAML(text)
}
