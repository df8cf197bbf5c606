package config

import (
	"cmp"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var goose = &client{
	name:        Goose,
	root:        "extensions",
	expand:      expandGoose,
	timeoutUnit: seconds,
	keys: map[string]reading{
		"cmd":             as("command"),
		"uri":             as("url"),
		"envs":            as("env"),
		"env_keys":        addsTo("env", readGooseKeys),
		"available_tools": readAvailableTools,
		"socket":          refused("asks for a Unix socket, which mcpkeep does not dial"),
		"bundled":         ignored,
		"display_name":    ignored,
	},
	ownEntry: func(entry *node) string {
		kind := entry.get("type").scalarText()
		if slices.Contains([]string{"builtin", "platform", "frontend", "inline_python"}, kind) {
			return "one of Goose's " + kind + " extensions"
		}
		return ""
	},
	finish: func(e *entry) {
		if e.server.URL != "" { // the variables were there to fill the headers
			e.server.Env = nil
		}
	},
}

func readAvailableTools(e *entry, n *node) {
	if !n.isEmpty() { // to Goose, none means all
		e.nativeKey("tools.include", n)
	}
}

func readGooseKeys(e *entry, n *node) {
	names, _ := e.texts(n)
	for _, name := range names {
		value, known := gooseVariable(e, name)
		if !known {
			e.fail("%s is not set, and mcpkeep cannot read Goose's secret store", variableLabel(name))
			continue
		}
		e.addEnv(name, value)
	}
}

// gooseVariable knows only the variables that the entry declares.
func gooseVariable(e *entry, name string) (value string, known bool) {
	if given := e.node.get("envs", name); given != nil {
		e.keepSetting(name, given.text)
		return given.text, true
	}
	if !slices.ContainsFunc(e.node.get("env_keys").elements(), func(key *node) bool { return key.text == name }) {
		return "", false
	}
	return e.lookup(name)
}

var gooseReference = lazy.Regexp(`\$\{\s*([A-Za-z_]\w*)\s*\}|\$([A-Za-z_]\w*)`)

func expandGoose(e *entry, text string) (string, error) {
	if e.field != "headers" && e.field != "url" {
		return noVariables(e, text)
	}
	return e.replace(text, gooseReference(), func(match []string) (string, error) {
		value, known := gooseVariable(e, cmp.Or(match[1], match[2]))
		if !known {
			return noVariables(e, match[0])
		}
		return value, nil
	})
}
