package config

import (
	"path/filepath"
	"slices"
)

var nativeClient = &client{name: Native, variable: hermesVariable, finish: finishNative}

// isHermes recognises Hermes Agent's file, whose name is the same in each of its profiles.
func (d *document) isHermes() bool { return d.isNative() && filepath.Base(d.absolute) == "config.yaml" }

// hermesVariable looks in the .env beside the file, where Hermes Agent keeps its secrets.
func hermesVariable(d *document, name string) (value string, known bool) {
	if d.isHermes() {
		value, known = d.dotenv(filepath.Join(d.folder(), ".env")).variables[name]
	}
	return value, known
}

func finishNative(e *entry) {
	if timeout := e.root.get("timeouts", "mcp", "tool_call"); timeout != nil && e.lines["timeout"] == 0 {
		e.key, e.line = "timeouts.mcp.tool_call", timeout.line
		if number, bare := e.bareNumber(timeout); !bare || number > 0 {
			e.nativeKey("timeout", timeout)
		} else {
			e.warn("a call cannot be without a limit, so it has the default")
		}
	}
	tools := &e.server.Tools
	if tools.Include == nil {
		return
	}
	// An entry that asks for utility tools by their own key has included them.
	if e.lines["tools.resources"] > 0 && !tools.NoResources {
		tools.Include = withNames(tools.Include, "list_resources", "read_resource")
	}
	if e.lines["tools.prompts"] > 0 && !tools.NoPrompts {
		tools.Include = withNames(tools.Include, "list_prompts", "get_prompt")
	}
	if e.isHermes() && len(tools.Include) == 0 {
		e.at("tools.include").warn("[] offers no tools; add `resources: true` or `prompts: true` for the utility tools")
	}
}

func withNames(list []string, names ...string) []string {
	return append(list, slices.DeleteFunc(names, func(name string) bool { return slices.Contains(list, name) })...)
}
