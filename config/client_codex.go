package config

import (
	"cmp"
	"slices"
	"strings"
)

var codex = &client{
	name:   Codex,
	folder: ".codex",
	expand: noVariables,
	keys: map[string]reading{
		"env_vars":                    addsTo("env", readPassedVariables),
		"experimental_environment":    readCodexEnvironment,
		"environment_id":              readCodexEnvironment,
		"http_headers":                as("headers"),
		"env_http_headers":            addsTo("headers", readHeaderVariables),
		"bearer_token_env_var":        addsTo("headers", readBearerVariable),
		"bearer_token":                refused("Codex refuses it too; name a variable in bearer_token_env_var"),
		"scopes":                      asOAuth("oauth.scope"),
		"oauth_resource":              asOAuth("oauth.resource"),
		"startup_timeout_sec":         as("connect_timeout"),
		"startup_timeout_ms":          readStartupMilliseconds,
		"tool_timeout_sec":            as("timeout"),
		"required":                    ignored, // the host decides which servers it can do without
		"default_tools_approval_mode": ignored, // see finishCodex
		"tools":                       ignored,
	},
	ruleFiles:    codexRuleFiles,
	joinsEntries: true,
	finish:       finishCodex,
}

func codexRuleFiles(d *document) []ruleFile {
	return slices.Concat(
		ruleFilesIn([]string{"/etc/codex", d.userFolder("CODEX_HOME", ".codex")}, "config.toml"),
		ruleFilesIn(fromRepository(d.projectInUse(".codex")), ".codex/config.toml"),
	)
}

func finishCodex(e *entry) {
	if s := &e.server; s.URL != "" {
		s.Transport = cmp.Or(s.Transport, HTTP)
	}
	var filter toolFilter
	if mode := e.node.get("default_tools_approval_mode"); mode != nil {
		e.key, e.line = "default_tools_approval_mode", mode.line
		filter.add(e.verdictOf(mode), "*")
	}
	tools := e.node.get("tools")
	if tools != nil {
		e.key, e.line = "tools", tools.line
	}
	if tools != nil && tools.kind != mapping {
		e.fail("must be a table for each tool; to choose tools, write enabled_tools or disabled_tools")
	}
	for _, tool := range tools.entries() {
		e.key, e.line = "tools."+tool.key, tool.line
		if tool.value.kind != mapping {
			e.fail("must be a table with an approval_mode; to choose tools, write enabled_tools or disabled_tools")
		}
		for _, setting := range tool.value.members {
			if setting.key == "approval_mode" {
				filter.add(e.verdictOf(setting.value), wildcards(tool.key))
			} else {
				e.warn("unknown key %s", quoted(setting.value.withText(setting.key)))
			}
		}
	}
	e.enforce(filter)
}

func readStartupMilliseconds(e *entry, n *node) {
	if e.node.get("startup_timeout_sec") == nil {
		milliseconds.in("connect_timeout")(e, n)
	}
}

func readCodexEnvironment(e *entry, n *node) {
	if n.text != "local" {
		e.fail("asks for the server to run somewhere else, which mcpkeep cannot do")
	}
}

// readPassedVariables passes on those of the host's variables that are named, and set.
func readPassedVariables(e *entry, n *node) {
	for _, item := range n.elements() {
		e.line = item.line
		name, ok := e.text(cmp.Or(item.get("name"), item))
		if source := item.get("source").scalarText(); source != "" && source != "local" {
			e.fail("takes %s from somewhere else, which mcpkeep cannot do", variableLabel(name))
		} else if value, set := e.lookup(name); ok && set {
			e.addEnv(name, value)
		}
	}
}

func readHeaderVariables(e *entry, n *node) {
	for header, name := range readMap(e, n, (*entry).trimmed) {
		if value, _ := e.lookup(name); strings.TrimSpace(value) != "" {
			e.setHeader(header, value)
		}
	}
}

func readBearerVariable(e *entry, n *node) {
	name, ok := e.trimmed(n)
	token, _ := e.lookup(name)
	token = strings.TrimSpace(token)
	if ok && token == "" {
		e.fail("%s is not set", variableLabel(name))
	}
	e.keepSecret(token)
	e.setHeader("Authorization", "Bearer "+token)
}
