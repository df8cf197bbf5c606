package config

import (
	"cmp"
	"slices"
	"strings"
)

// switchedOff reports whether a list outside the entry disables it.
func (d *document) switchedOff(name string) bool {
	if d.dialect == Native {
		return false
	}
	names := func(n *node) bool {
		return slices.ContainsFunc(n.elements(), func(item *node) bool {
			return item.text == name || item.get("serverName").scalarText() == name
		})
	}
	for _, allowed := range []*node{d.root.get("mcp", "allowed"), d.root.get("allowMCPServers"), d.root.get("allowedMcpServers")} {
		if allowed != nil && !names(allowed) {
			return true
		}
	}
	return slices.ContainsFunc([]*node{
		d.root.get("mcp", "excluded"), d.root.get("excludeMCPServers"), d.root.get("deniedMcpServers"),
		d.root.get("disabledMcpServers"), d.root.get("disabledMcpjsonServers"),
		d.root.get("projects", d.workspace, "disabledMcpServers"),
	}, names)
}

// excludedTools returns the tools of one server that lists outside its entry forbid.
func (d *document) excludedTools(name string) (patterns []string) {
	if d.dialect == Native {
		return nil
	}
	for _, rule := range slices.Concat(d.root.get("tools", "exclude").elements(), d.root.get("excludeTools").elements()) {
		patterns = append(patterns, strings.TrimPrefix(strings.TrimPrefix(rule.text, name+"__"), "mcp_"+name+"_"))
	}
	for _, rule := range d.root.get("permissions", "deny").elements() {
		if rule.text == "mcp__"+name || rule.text == "mcp__*" {
			patterns = append(patterns, "*")
		} else if tool, ours := strings.CutPrefix(rule.text, "mcp__"+name+"__"); ours {
			patterns = append(patterns, tool)
		}
	}
	return patterns
}

// sandbox returns the setting, if any, that would confine this entry's process in its own client.
func (d *document) sandbox(entry *node) *node {
	settings := []*node{cmp.Or(entry.get("sandboxEnabled"), entry.get("sandbox"))}
	if d.dialect == Gemini || d.dialect == Generic {
		settings = append(settings, d.root.get("tools", "sandbox"), d.root.get("sandbox"))
	}
	for _, setting := range settings {
		if setting != nil {
			if on, isFlag := parseFlag(setting.text); on || !isFlag {
				return setting
			}
		}
	}
	return nil
}
