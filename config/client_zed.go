package config

import (
	"cmp"
	"strings"
)

var zed = &client{
	name:              Zed,
	root:              "context_servers",
	folder:            ".zed",
	expand:            noVariables,
	timeoutUnit:       seconds,
	startsInWorkspace: true,
	keys: map[string]reading{
		"command":         readZedCommand,
		"command.path":    as("command"),
		"command.args":    as("args"),
		"command.env":     as("env"),
		"command.timeout": as("timeout"),
		"source":          ignored,
		"settings":        ignored,
		"remote":          ignored, // about remote development, not transport
	},
	ownEntry: func(entry *node) string {
		isExtension := entry.has("settings") || entry.get("source").scalarText() == "extension"
		if isExtension && cmp.Or(entry.get("command"), entry.get("url")) == nil {
			return "part of a Zed extension"
		}
		return ""
	},
	ruleFiles: func(d *document) []ruleFile { return userAndProject(d, "zed", "settings.json") },
	finish:    finishZed,
}

func readZedCommand(e *entry, n *node) {
	if n.kind == mapping {
		nested(e, n)
	} else {
		e.nativeKey("command", n)
	}
}

func finishZed(e *entry) {
	if timeout := e.root.get("context_server_timeout"); timeout != nil && e.lines["timeout"] == 0 {
		e.key, e.line = "context_server_timeout", timeout.line
		e.nativeKey("timeout", timeout)
	}
	if anyFlag(e.settings.all("disable_ai"), true) {
		if e.server.Disabled = true; !anyFlag(e.root.all("disable_ai"), true) {
			e.at("").warn(offElsewhere)
		}
	}
	for _, agent := range e.settings.all("agent") {
		e.key, e.line = "agent", agent.line
		e.enforce(zedProfile(e, agent))
		e.enforce(zedPermissions(e, agent.get("tool_permissions")))
	}
}

// zedProfile reads the tools that the default profile has on.
func zedProfile(e *entry, agent *node) (filter toolFilter) {
	name := cmp.Or(agent.get("default_profile").scalarText(), "write")
	profile := agent.get("profiles", name)
	if all := profile.get("enable_all_context_servers"); all != nil {
		filter.add(e.verdictOf(all), "*")
	} else if name == "ask" || name == "minimal" || name != "write" && profile != nil { // the first two are built in
		filter.add(deny, "*")
		e.warn("the default profile lacks enable_all_context_servers, so only the tools that it names are offered")
	}
	for _, tool := range profile.get("context_servers", e.name, "tools").entries() {
		filter.add(e.verdictOf(tool.value), wildcards(tool.key))
	}
	return filter
}

func zedPermissions(e *entry, permissions *node) (filter toolFilter) {
	if action := permissions.get("default"); action != nil {
		filter.add(e.verdictOf(action), "*")
	}
	for _, rule := range permissions.get("tools").entries() {
		tool, ours := strings.CutPrefix(rule.key, "mcp:"+e.name+":")
		if action := rule.value.get("default"); ours && action != nil {
			filter.add(e.verdictOf(action), wildcards(tool))
		}
	}
	return filter
}
