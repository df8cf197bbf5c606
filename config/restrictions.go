package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// rules are the restrictions that another client's file keeps outside its entries. They hold
// whatever the dialect is taken to be, and a list that is given twice counts twice.
type rules struct {
	allowed []map[string]bool // a server must be in each
	denied  map[string]bool
	// deniedByURL and deniedByCommand pick servers by other means than their names.
	deniedByURL, deniedByCommand *node
	geminiTools, claudeTools     []*node
	sandboxes                    []*node
}

func (d *document) readRules() rules {
	// The rest of an agent's file is the agent's own, and a client with its own root has its own rules.
	if d.root.has("mcp_servers") || d.ownRoot {
		return rules{}
	}
	all := d.root.all
	r := rules{
		denied:      map[string]bool{},
		geminiTools: flatten(all("tools", "exclude"), all("excludeTools")),
		claudeTools: flatten(all("permissions", "deny")),
		sandboxes:   all("tools", "sandbox"),
	}
	// Elsewhere this key is not about servers, or needs sandboxEnabled.
	if d.client.name == Gemini || d.client.name == Generic {
		r.sandboxes = append(r.sandboxes, all("sandbox")...)
	}
	for _, allowed := range slices.Concat(all("mcp", "allowed"), all("allowMCPServers"), all("allowedMcpServers")) {
		names := map[string]bool{}
		for _, item := range allowed.elements() {
			names[serverNamed(item)] = true
		}
		r.allowed = append(r.allowed, names)
	}
	var offInProject []*node // a block's disabledMcpjsonServers is about another file
	for _, block := range d.projectBlocks() {
		offInProject = append(offInProject, block.all("disabledMcpServers")...)
	}
	for _, item := range flatten(all("mcp", "excluded"), all("excludeMCPServers"), all("deniedMcpServers"),
		all("disabledMcpServers"), all("disabledMcpjsonServers"), offInProject) {
		r.denied[serverNamed(item)] = true
		r.deniedByURL = cmp.Or(r.deniedByURL, item.get("serverUrl"))
		r.deniedByCommand = cmp.Or(r.deniedByCommand, item.get("serverCommand"))
	}
	return r
}

func flatten(lists ...[]*node) (items []*node) {
	for _, n := range slices.Concat(lists...) {
		items = append(items, n.elements()...)
	}
	return items
}

func serverNamed(item *node) string { return cmp.Or(item.text, item.get("serverName").scalarText()) }

func (r rules) switchesOff(name string) bool {
	return r.denied[name] || slices.ContainsFunc(r.allowed, func(names map[string]bool) bool { return !names[name] })
}

// Clients replace these characters when they put a server's name before a tool's.
var notInToolName = regexp.MustCompile(`[^\w-]`)

func (r rules) excludedTools(name string) (patterns []string) {
	spellings := slices.Compact([]string{name, notInToolName.ReplaceAllString(name, "_")})
	for _, rule := range r.geminiTools {
		tool := rule.text
		for _, server := range spellings {
			tool = strings.TrimPrefix(strings.TrimPrefix(tool, server+"__"), "mcp_"+server+"_")
		}
		if !strings.Contains(tool, "(") { // a built-in tool and its arguments
			patterns = append(patterns, tool)
		}
	}
	for _, rule := range r.claudeTools {
		for _, server := range spellings {
			if rule.text == "mcp__"+server || rule.text == "mcp__*" || rule.text == "*" {
				patterns = append(patterns, "*")
			} else if tool, ours := strings.CutPrefix(rule.text, "mcp__"+server+"__"); ours {
				patterns = append(patterns, tool)
			}
		}
	}
	return patterns
}

// restrict enforces the rules on this entry, and refuses it where one cannot be enforced.
func (e *entry) restrict() {
	s := &e.server
	s.Tools.Exclude = append(s.Tools.Exclude, e.rules.excludedTools(e.name)...)
	denial, sandboxes := e.rules.deniedByURL, []*node(nil)
	if s.URL == "" {
		denial = e.rules.deniedByCommand
		sandboxes = append([]*node{cmp.Or(e.node.get("sandboxEnabled"), e.node.get("sandbox"))}, e.rules.sandboxes...)
	}
	if denial != nil {
		e.key, e.line = "deniedMcpServers", denial.line
		e.fail("may deny this server by its URL or command; mcpkeep matches only serverName, so it will not run it")
	}
	if i := slices.IndexFunc(sandboxes, asksForSandbox); i >= 0 {
		e.key, e.line = "sandbox", sandboxes[i].line
		e.fail("asks for a sandbox, which mcpkeep cannot provide; it will not run the server without one")
	}
}

func asksForSandbox(setting *node) bool {
	on, isFlag := parseFlag(cmp.Or(setting.get("enabled"), setting).scalarText())
	return setting != nil && (on || !isFlag)
}
