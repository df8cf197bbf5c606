package config

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Dialect says which client wrote a file. It settles what differs between them: where the servers are,
// what the keys are called, the unit of a bare timeout, and how a variable is written.
type Dialect string

// The dialects.
const (
	Native   Dialect = "native" // mcp_servers, as in Hermes Agent's config.yaml
	Claude   Dialect = "claude" // Claude Desktop, and Claude Code with its plugins
	Cursor   Dialect = "cursor"
	VSCode   Dialect = "vscode"
	Gemini   Dialect = "gemini"
	Windsurf Dialect = "windsurf"
	Cline    Dialect = "cline"
	Codex    Dialect = "codex"
	OpenCode Dialect = "opencode"
	Zed      Dialect = "zed"
	Goose    Dialect = "goose"
	Continue Dialect = "continue"
	Amp      Dialect = "amp"
	Crush    Dialect = "crush"
	// Generic is a set of servers with no sign of which client wrote it.
	Generic Dialect = "generic"
)

// A client is all that is particular to one dialect. There is one reader, and it consults this.
// Every field but the name may be left out.
type client struct {
	name Dialect

	// files are the ends of its files' paths, in lower case. They tell apart the clients that
	// keep their servers under mcpServers.
	files []string
	// root is the key of its servers, for a client that has one to itself.
	root string
	// folder is the one that it keeps in a project. It is not part of the workspace's path.
	folder string

	// keys says how to read each key of an entry that is not native, or not meant as it is natively.
	keys map[string]reading
	// timeoutUnit is that of a bare number under timeout.
	timeoutUnit unit
	// expand fills in its variables. Nil means ${NAME} and its relatives.
	expand func(e *entry, text string) (string, error)
	// bareVariables makes $NAME one of those relatives.
	bareVariables bool
	// variable returns one that the client sets itself. The host's wins.
	variable func(d *document, name string) (value string, known bool)
	// unset says what becomes of an unset variable, by native key. Anywhere else it fails the entry.
	unset map[string]unsetRule
	// startsInWorkspace makes the workspace a child's folder, and the base of a relative cwd.
	startsInWorkspace bool

	// ruleFiles lists its files that can restrict servers, in rising order of precedence.
	ruleFiles func(d *document) []ruleFile
	// joinsEntries is set if an entry keeps the keys of its namesakes in lower files, unless it sets them itself.
	joinsEntries bool

	// ownEntry names the kind of an entry that only the client itself can run, and is otherwise empty.
	ownEntry func(entry *node) string
	// finish applies its rules that span keys, or that lie outside the entry.
	finish func(*entry)
}

// clients is in the order in which files are matched.
var clients = []*client{
	nativeClient,
	claude,
	{name: Cline, files: []string{"cline_mcp_settings.json"}, timeoutUnit: seconds},
	cursor, gemini,
	{name: Windsurf, files: []string{"windsurf/*", "mcp_config.json"}},
	{name: VSCode, startsInWorkspace: true, finish: letHTTPFallBack},
	codex, openCode, zed, goose, continueDev, amp, crush,
	{name: Generic, variable: claudeVariable, finish: finishClaude},
}

func letHTTPFallBack(e *entry) {
	if e.server.Transport == HTTP {
		e.server.Transport = ""
	}
}

func clientNamed(name Dialect) *client {
	for _, c := range clients {
		if c.name == name {
			return c
		}
	}
	return nil
}

func unknownDialect(name Dialect) Problem {
	var names []Dialect
	for _, c := range clients {
		names = append(names, c.name)
	}
	return Problem{Message: fmt.Sprintf("unknown dialect %q; choose from %v", name, names)}
}

func dialectOfPath(file string) Dialect {
	name := strings.ToLower(filepath.Base(file))
	inFolder := strings.ToLower(filepath.Base(filepath.Dir(file))) + "/" + name
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, inFolder)
		return matched || pattern == name
	}
	for _, c := range clients {
		if slices.ContainsFunc(c.files, matches) {
			return c.name
		}
	}
	return ""
}

// dialectOfKeys looks for keys that only one client writes.
func dialectOfKeys(root, servers *node) Dialect {
	if root.get("mcp", "allowed") != nil || root.get("mcp", "excluded") != nil {
		return Gemini
	}
	for _, server := range servers.members {
		entry := server.value
		switch {
		case entry.has("httpUrl", "includeTools", "excludeTools"):
			return Gemini
		case entry.has("serverUrl"):
			return Windsurf
		case entry.has("autoApprove", "alwaysAllow", "transportType"),
			entry.get("type").scalarText() == "streamableHttp":
			return Cline
		case entry.has("envFile"):
			return Cursor
		case entry.get("oauth", "callbackPort") != nil:
			return Claude
		}
	}
	return ""
}
