package config

import (
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var (
	aboutServers = lazy.Regexp(`(?i)mcp|server`)
	restricting  = lazy.Regexp(`(?i)(?:disabled?|den(?:y|ied)|excluded?|blocked|allow(?:ed)?).?(?:mcp|server|tool)`)
	knownRules   = []string{
		"excludeTools", "allowMCPServers", "allowedMcpServers", "excludeMCPServers", "deniedMcpServers",
		"disabledMcpServers", "disabledMcpjsonServers",
	}
)

// warnOfUnknown names what a client that mcpkeep does not know may keep beside the servers that were read.
// n is a section of the file, and path its dotted name with a dot at the end.
func (d *document) warnOfUnknown(n *node, path string, own []ownSet) {
	isEntry := func(m member) bool { return looksLikeEntry(m.value) }
	for _, m := range n.members {
		named := slices.ContainsFunc(own, func(set ownSet) bool { return set.value == m.value })
		holdsEntries := slices.ContainsFunc(m.value.members, isEntry) || slices.ContainsFunc(m.value.items, looksLikeEntry)
		switch {
		case len(d.warnings) >= maxProblems:
			return
		case m.value == d.servers || named || slices.Contains(knownRules, m.key):
		case m.value.isEmpty() || m.key == "projects" && hasProjects(n):
		case holdsEntries && aboutServers().MatchString(m.key):
			d.warn(m.line, path+m.key, "these look like servers, and are not read; mcpkeep reads one set from a file")
		case d.client.name == Generic && restricting().MatchString(m.key):
			d.warn(m.line, path+m.key, "looks like a restriction of a client that mcpkeep does not know, and is not applied")
		default:
			d.warnOfUnknown(m.value, path+m.key+".", own)
		}
	}
}
