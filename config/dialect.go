package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Dialect says which client wrote a file. It settles what differs between them: the unit of a bare
// timeout, the transport of a bare url, and whether $NAME expands.
type Dialect string

// The dialects.
const (
	Native   Dialect = "native" // mcp_servers, as in Hermes Agent's config.yaml
	Claude   Dialect = "claude" // Claude Desktop and Claude Code
	Cursor   Dialect = "cursor"
	VSCode   Dialect = "vscode"
	Gemini   Dialect = "gemini"
	Windsurf Dialect = "windsurf"
	Cline    Dialect = "cline"
	// Generic is an mcpServers file with no sign of which client wrote it.
	Generic Dialect = "generic"
)

// A document is a parsed file, and what its entries share.
type document struct {
	file      string
	folder    string // the file's, absolute
	loader    Loader
	workspace string
	dialect   Dialect
	guessed   bool // the dialect comes from keys that other clients may share
	root      *node
	servers   *node
	rules     rules
	answers   map[string]answer
}

// locate finds the servers and settles the dialect.
func (l Loader) locate(path string, root *node) (*document, error) {
	dialects := []Dialect{Native, Claude, Cursor, VSCode, Gemini, Windsurf, Cline, Generic}
	if l.Dialect != "" && !slices.Contains(dialects, l.Dialect) {
		return nil, Problem{Message: fmt.Sprintf("unknown dialect %q; choose from %v", l.Dialect, dialects)}
	}
	var found []member
	for _, m := range root.members {
		switch m.key {
		case "mcp_servers", "mcpServers", "servers", "mcp.servers":
			found = append(found, m)
		case "mcp":
			for _, nested := range m.value.members {
				if nested.key == "servers" {
					found = append(found, member{"mcp.servers", nested.line, nested.value})
				}
			}
		}
	}
	if root.member("mcp_servers") != nil { // an agent's file may use "servers" for something else
		found = slices.DeleteFunc(found, func(m member) bool { return m.key == "servers" })
	}
	switch {
	case len(found) == 0:
		return nil, unreadFormat(root)
	case len(found) > 1:
		return nil, Problem{Line: found[1].line, Key: found[1].key, Message: fmt.Sprintf(
			"a second set of servers; the first is %s on line %d. Merge them", found[0].key, found[0].line)}
	}
	servers := found[0]
	if kind := servers.value.kind; kind != mapping && !servers.value.isEmpty() {
		return nil, Problem{Line: servers.line, Key: servers.key, Message: fmt.Sprintf(
			"must be a mapping from names to servers, not %s (Continue's list form is not read)", kind)}
	}
	doc := &document{root: root, servers: servers.value}
	switch servers.key {
	case "mcp_servers":
		doc.dialect = Native
	case "mcpServers":
		doc.dialect = cmp.Or(dialectOfPath(path), dialectOfKeys(root, servers.value), Generic)
		doc.guessed = l.Dialect == "" && dialectOfPath(path) == ""
	default:
		doc.dialect = VSCode
	}
	doc.dialect = cmp.Or(l.Dialect, doc.dialect)
	return doc, nil
}

func unreadFormat(root *node) Problem {
	for _, other := range []struct{ key, client string }{
		{"context_servers", "Zed's"}, {"extensions", "Goose's"}, {"amp.mcpServers", "Amp's"}, {"mcp", "OpenCode's"},
		{"projects", "Claude Code's per-project"},
	} {
		// Other clients use the same keys for lists and flags of their own.
		if n := root.member(other.key); n != nil && slices.ContainsFunc(n.members, func(m member) bool { return m.value.kind == mapping }) {
			return Problem{Line: n.line, Key: other.key, Message: "this looks like " + other.client + " config, which mcpkeep does not read"}
		}
	}
	for _, m := range root.members {
		if near := nearest(m.key, []string{"mcp_servers", "mcpServers"}); near != "" {
			return Problem{Line: m.line, Message: fmt.Sprintf("no servers found; is %q meant to be %q?", m.key, near)}
		}
	}
	return Problem{Line: root.line, Message: "no servers found: expected a top-level mcp_servers, mcpServers or servers key"}
}

func dialectOfPath(path string) Dialect {
	name, folder := strings.ToLower(filepath.Base(path)), strings.ToLower(filepath.Base(filepath.Dir(path)))
	switch {
	case name == "claude_desktop_config.json", name == ".mcp.json", name == ".claude.json", folder == ".claude":
		return Claude
	case name == "cline_mcp_settings.json":
		return Cline
	case folder == ".cursor":
		return Cursor
	case folder == ".gemini", name == "gemini-extension.json":
		return Gemini
	case folder == "windsurf", name == "mcp_config.json":
		return Windsurf
	}
	return ""
}

// dialectOfKeys looks for keys that only one client writes.
func dialectOfKeys(root, servers *node) Dialect {
	if root.get("mcp", "allowed") != nil || root.get("mcp", "excluded") != nil {
		return Gemini
	}
	for _, server := range servers.members {
		has := func(keys ...string) bool {
			return slices.ContainsFunc(keys, func(key string) bool { return server.value.member(key) != nil })
		}
		switch {
		case has("httpUrl", "includeTools", "excludeTools"):
			return Gemini
		case has("serverUrl"):
			return Windsurf
		case has("autoApprove", "alwaysAllow", "transportType"), server.value.get("type").scalarText() == "streamableHttp":
			return Cline
		case has("envFile"):
			return Cursor
		case server.value.get("oauth", "callbackPort") != nil:
			return Claude
		}
	}
	return ""
}

func (d *document) warnings() (warnings []Problem) {
	if projects := d.root.get("projects"); projects != nil && d.dialect != Native {
		for _, project := range projects.members {
			if own := project.value.get("mcpServers"); own != nil && len(own.members) > 0 {
				warnings = append(warnings, Problem{File: d.file, Line: own.line, Key: "projects",
					Message: fmt.Sprintf("the servers of project %q are not read", project.key)})
			}
		}
	}
	for _, m := range d.root.members {
		if len(d.servers.members) == 0 && cmp.Or(m.value.get("command"), m.value.get("url")) != nil {
			warnings = append(warnings, Problem{File: d.file, Line: m.line,
				Message: fmt.Sprintf("%q looks like a server, but is not indented under the servers", m.key)})
		}
	}
	return warnings
}
