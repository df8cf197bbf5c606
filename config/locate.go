package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A document is a parsed file, and what its entries share.
type document struct {
	location
	loader  Loader
	root    *node
	servers *node
	client  *client
	guessed bool // the client comes from keys that others may share
	ownRoot bool // the servers are under a key that only one client uses
	bare    bool // the servers are at the top, with no key above them
	plugin  bool // a Claude Code plugin's file

	// settings is root, joined with the client's other files. overrides has only those that take precedence over it.
	settings, overrides *node
	ruleFiles           []ruleFile
	view                view

	workspace string
	rules     rules
	ownRules  rules // those of this file alone
	answers   map[string]answer
	dotenvs   map[string]dotenv
	warnings  []Problem
}

func (d *document) isNative() bool { return d.client.name == Native }

func (d *document) warn(line int, key, format string, args ...any) {
	d.warnings = append(d.warnings, Problem{File: d.name, Line: line, Key: key, Message: fmt.Sprintf(format, args...)})
}

// locate finds the servers and settles the client.
func (d *document) locate(isTOML bool) error {
	named := clientNamed(d.loader.Dialect)
	if named == nil && d.loader.Dialect != "" {
		return unknownDialect(d.loader.Dialect)
	}
	common, own := commonSets(d.root), ownSets(d.root)
	for i, set := range own {
		if set.key == "mcp" && (named == openCode || named == crush) {
			own[i].client = named
		} else if set.key == "mcp" {
			own[i].client = d.ownerOfMCP(set.value)
		}
	}
	wanted := slices.IndexFunc(own, func(set ownSet) bool { return set.client == named })
	var err error
	switch {
	case wanted >= 0:
		d.useOwn(own[wanted])
	case len(common) > 0:
		err = d.useCommon(common, isTOML)
	case len(own) > 0 && named != nil:
		err = Problem{Line: own[0].line, Key: own[0].key, Message: fmt.Sprintf(
			"these servers are in the %s dialect, not %s", own[0].client.name, named.name)}
	case len(own) > 0:
		d.useOwn(own[0])
	case hasProjects(d.root):
		d.client, d.servers = claude, &node{}
	case d.holdsOnlyServers():
		d.useBare()
	default:
		err = noServers(d.root)
	}
	if err != nil {
		return err
	}
	d.client = cmp.Or(named, d.client)
	d.warnOfUnread(own)
	if !d.isNative() {
		d.warnOfUnknown(d.root, "", own)
	}
	d.joinProject()
	return nil
}

// commonSets returns the sets of servers under keys that several clients use.
func commonSets(root *node) (found []member) {
	for _, m := range root.members {
		switch m.key {
		case "mcp_servers", "mcp.servers":
			found = append(found, m)
		case "mcpServers":
			if !isListOfEntries(m.value) {
				found = append(found, m)
			}
		case "servers":
			if root.member("mcp_servers") == nil { // an agent's file may use this key for something else
				found = append(found, m)
			}
		case "mcp":
			for _, nested := range m.value.members {
				if nested.key == "servers" && !looksLikeEntry(nested.value) {
					found = append(found, member{"mcp.servers", nested.line, nested.value})
				}
			}
		}
	}
	return found
}

func (d *document) useCommon(found []member, isTOML bool) error {
	set := found[0]
	if len(found) > 1 {
		return Problem{Line: found[1].line, Key: found[1].key, Message: fmt.Sprintf(
			"a second set of servers; the first is %s on line %d. Merge them", set.key, set.line)}
	}
	if set.value.kind != mapping && !set.value.isEmpty() {
		return Problem{Line: set.line, Key: set.key, Message: fmt.Sprintf(
			"must be a mapping from names to servers, not %s", set.value.kind)}
	}
	d.servers = set.value
	dialect := VSCode
	switch {
	case set.key == "mcp_servers" && isTOML:
		dialect = Codex
	case set.key == "mcp_servers":
		dialect = Native
	case set.key == "mcpServers":
		dialect = cmp.Or(dialectOfPath(d.absolute), dialectOfKeys(d.root, set.value), Generic)
		d.guessed = d.loader.Dialect == "" && dialectOfPath(d.absolute) == ""
	}
	d.client = clientNamed(dialect)
	return nil
}

// An ownSet is a set of servers under a key, or in a shape, that only one client uses.
type ownSet struct {
	member
	client *client
}

// ownSets takes servers under mcp for opencode's, until ownerOfMCP has looked at them.
func ownSets(root *node) (found []ownSet) {
	for _, c := range clients {
		for _, m := range root.members {
			if c.root != "" && c != crush && m.key == c.root && holdsServersOf(c, m.value) {
				found = append(found, ownSet{m, c})
			}
		}
	}
	return found
}

// holdsServersOf looks closely, since other programs use such words as mcp and extensions for lists
// and flags of their own.
func holdsServersOf(c *client, set *node) bool {
	switch {
	case c == continueDev:
		return isListOfEntries(set)
	case set.isEmpty():
		return true
	case looksLikeEntry(set):
		return false
	}
	return slices.ContainsFunc(set.members, func(m member) bool {
		isVSCodes := m.key == "servers" && !looksLikeEntry(m.value)
		return m.value.kind == mapping && !isVSCodes
	})
}

func isListOfEntries(set *node) bool {
	return slices.ContainsFunc(set.items, func(item *node) bool { return item.kind == mapping })
}

// looksLikeEntry tells one server from a set of them, in which these would be the names of mappings.
func looksLikeEntry(n *node) bool {
	return slices.ContainsFunc([]string{"command", "url", "httpUrl", "serverUrl"}, func(key string) bool {
		value := n.get(key)
		return value != nil && value.kind != mapping
	})
}

func (d *document) useOwn(set ownSet) {
	d.client, d.servers, d.ownRoot = set.client, set.value, set.client.root != ""
	if set.value.kind == list {
		d.servers = namedByKey(set.value)
	}
}

// holdsOnlyServers reports whether the file has servers and no key above them, as a plugin's has.
// A file whose name says so may have a faulty entry among them.
func (d *document) holdsOnlyServers() bool {
	entries := 0
	for _, m := range d.root.members {
		if looksLikeEntry(m.value) {
			entries++
		}
	}
	namedForMCP := strings.HasSuffix(strings.ToLower(d.absolute), "mcp.json")
	return entries > 0 && (namedForMCP || entries == len(d.root.members)) && !describesOneServer(d.root)
}

func (d *document) useBare() {
	dialect := cmp.Or(dialectOfPath(d.absolute), Generic)
	if dialect == Generic && strings.EqualFold(filepath.Base(d.absolute), "mcp.json") { // a skill's
		dialect = Amp
	}
	d.client, d.bare = clientNamed(dialect), true
	d.servers = &node{kind: mapping, members: slices.DeleteFunc(slices.Clone(d.root.members), func(m member) bool {
		return m.key == "$schema"
	})}
	d.root = &node{} // so that no server is taken for a setting
}

func (d *document) warnOfUnread(own []ownSet) {
	for _, set := range own {
		switch {
		case d.isNative() || set.value.isEmpty() || set.value == d.servers || set.value == d.root.member(d.client.root):
		case set.client == d.client:
			d.warn(set.line, set.key, "a second set of servers, which is not read. Merge them")
		default:
			d.warn(set.line, set.key, "these servers are not read; to read them instead, name the dialect %s",
				set.client.name)
		}
	}
	for _, m := range d.root.members {
		if len(d.servers.members) == 0 && m.value.has("command", "url") {
			d.warn(m.line, "", "%q looks like a server, but is not indented under the servers", m.key)
		}
	}
}

// describesOneServer recognises the MCP registry's server.json, alone or as its API wraps it.
func describesOneServer(root *node) bool {
	root = cmp.Or(root.get("server"), root)
	isList := func(key string) bool { return len(cmp.Or(root.get(key), &node{}).items) > 0 }
	hasSchema := strings.HasSuffix(root.get("$schema").scalarText(), "/server.schema.json")
	return hasSchema || root.has("name") && (isList("packages") || isList("remotes"))
}

func noServers(root *node) Problem {
	if describesOneServer(root) {
		return Problem{Line: root.line, Message: "this is a registry's server.json, which describes a server and " +
			"is not a config; write an entry with the url of one of its remotes, or a command that runs a package"}
	}
	for _, m := range root.members {
		known := []string{"mcp_servers", "mcpServers", "context_servers", "amp.mcpServers"}
		switch near := nearest(m.key, known); near {
		case "":
		case m.key:
			return Problem{Line: m.line, Key: m.key, Message: "must be a mapping from names to servers"}
		default:
			return Problem{Line: m.line, Message: fmt.Sprintf("no servers found; is %q meant to be %q?", m.key, near)}
		}
	}
	return Problem{Line: root.line, Message: "no servers found: expected a top-level mcp_servers, mcpServers or " +
		"servers key, or another client's key for them"}
}
