package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// rules are the restrictions that another client's file and its siblings keep outside its entries. They hold
// whatever the dialect is taken to be, and a list that is given twice counts twice.
type rules struct {
	allowed []allowList // a server must be in each
	denied  map[string]bool
	// deniedOtherwise picks servers by their URLs or commands.
	deniedOtherwise                      []*node
	geminiTools, claudeTools, claudeAsks []*node
	sandboxes                            []*node
}

func (d *document) readRules(settings *node) rules {
	// The rest of an agent's file is the agent's own, and a client with its own root has its own rules.
	if d.root.has("mcp_servers") || d.ownRoot {
		return rules{}
	}
	all := settings.all
	r := rules{
		denied:      map[string]bool{},
		geminiTools: flatten(all("tools", "exclude"), all("excludeTools")),
		claudeTools: flatten(all("permissions", "deny")),
		claudeAsks:  flatten(all("permissions", "ask")),
		sandboxes:   all("tools", "sandbox"),
	}
	// Elsewhere this key is not about servers, or needs sandboxEnabled.
	if d.client.name == Gemini || d.client.name == Generic {
		r.sandboxes = append(r.sandboxes, all("sandbox")...)
	}
	for _, allowed := range slices.Concat(all("mcp", "allowed"), all("allowMCPServers"), all("allowedMcpServers")) {
		r.allowed = append(r.allowed, allowListOf(allowed))
	}
	var offInProject []*node // a block's disabledMcpjsonServers is about another file
	for _, block := range blocksInRepository(d.root, d.project) {
		offInProject = append(offInProject, block.all("disabledMcpServers")...)
	}
	for _, item := range flatten(all("mcp", "excluded"), all("excludeMCPServers"), all("deniedMcpServers"),
		all("disabledMcpServers"), all("disabledMcpjsonServers"), offInProject) {
		r.denied[d.switchName(serverNamed(item))] = true
		if item.has("serverUrl", "serverCommand") {
			r.deniedOtherwise = append(r.deniedOtherwise, item)
		}
	}
	return r
}

func flatten(lists ...[]*node) (items []*node) {
	for _, n := range slices.Concat(lists...) {
		items = append(items, n.elements()...)
	}
	return items
}

// switchName is a server's name as the settings that switch it off are compared. Gemini ignores case there.
func (d *document) switchName(server string) string {
	if d.client.name == Gemini {
		return strings.ToLower(server)
	}
	return server
}

// switchedOff warns if the cause is in another file, where nobody would look for it.
func (e *entry) switchedOff() bool {
	if e.ruledOut(e.ownRules) {
		return true
	}
	off := e.ruledOut(e.rules) || anyFlag(e.overriding("enabled"), false) || anyFlag(e.overriding("disabled"), true)
	if off {
		e.warn(offElsewhere)
	}
	return off
}

const offElsewhere = "is switched off in another of its client's settings files, so it is disabled"

func (e *entry) ruledOut(by rules) bool {
	omits := func(list allowList) bool { return !e.isIn(list) }
	return by.denied[e.switchName(e.name)] || by.denied["*"] || slices.ContainsFunc(by.allowed, omits)
}

func anyFlag(settings []*node, wanted bool) bool {
	return slices.ContainsFunc(settings, func(setting *node) bool {
		on, isFlag := parseFlag(setting.text)
		return isFlag && on == wanted
	})
}

// Clients replace these characters when they put a server's name before a tool's.
var notInToolName = lazy.Regexp(`[^\w-]`)

func (r rules) excludedTools(name string) (patterns []string) {
	for _, rule := range r.geminiTools {
		found := afterGeminiPrefix(rule.text, name)
		if len(found) == 0 {
			found = []string{rule.text} // a tool's own name, on any server
		}
		if !strings.Contains(rule.text, "(") { // a built-in tool and its arguments
			patterns = withNames(patterns, withPunctuation(found)...)
		}
	}
	return patterns
}

// restrict enforces the rules on this entry, and refuses it where one cannot be enforced.
func (e *entry) restrict() {
	s := &e.server
	s.Tools.Exclude = append(s.Tools.Exclude, e.rules.excludedTools(e.name)...)
	s.Tools.Exclude = append(s.Tools.Exclude, e.claudePatterns(e.rules.claudeTools)...)
	for _, tool := range flatten(e.overriding("disabled_tools")) {
		s.Tools.Exclude = append(s.Tools.Exclude, wildcards(tool.text))
	}
	for _, list := range e.overriding("enabled_tools") {
		names, _ := e.names(list)
		s.Tools.Include = inBoth(s.Tools.Include, names)
	}
	e.key, e.line = "permissions.ask", 0
	e.enforce(toolFilter{asked: e.claudePatterns(e.rules.claudeAsks)})
	if i := slices.IndexFunc(e.rules.deniedOtherwise, e.isDeniedBy); i >= 0 {
		e.key, e.line = "deniedMcpServers", e.rules.deniedOtherwise[i].line
		e.fail("denies this server by its URL or command, so mcpkeep will not run it")
	}
	var sandboxes []*node
	if s.URL == "" {
		sandboxes = append([]*node{cmp.Or(e.node.get("sandboxEnabled"), e.node.get("sandbox"))}, e.rules.sandboxes...)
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
