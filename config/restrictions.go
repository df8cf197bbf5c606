package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/glob"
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

type allowList struct {
	names     map[string]bool
	otherwise []*node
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
		list := allowList{names: map[string]bool{}}
		for _, item := range allowed.elements() {
			list.names[serverNamed(item)] = true
			if item.has("serverUrl", "serverCommand") {
				list.otherwise = append(list.otherwise, item)
			}
		}
		r.allowed = append(r.allowed, list)
	}
	var offInProject []*node // a block's disabledMcpjsonServers is about another file
	for _, block := range blocksOf(d.root, d.project) {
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

func serverNamed(item *node) string { return cmp.Or(item.text, item.get("serverName").scalarText()) }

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

// ruledOut goes by the entry as it is written, since that is settled before any variable is asked for.
func (e *entry) ruledOut(by rules) bool {
	written := Server{URL: e.node.get("url").scalarText(), Command: e.node.get("command").scalarText()}
	for _, arg := range e.node.get("args").elements() {
		written.Args = append(written.Args, arg.text)
	}
	omits := func(list allowList) bool {
		return !list.names[e.name] && !slices.ContainsFunc(list.otherwise, picks(written))
	}
	return by.denied[e.switchName(e.name)] || slices.ContainsFunc(by.allowed, omits)
}

func anyFlag(settings []*node, wanted bool) bool {
	return slices.ContainsFunc(settings, func(setting *node) bool {
		on, isFlag := parseFlag(setting.text)
		return isFlag && on == wanted
	})
}

// picks matches Claude Code's serverUrl, a pattern, and its serverCommand, which is exact.
func picks(s Server) func(rule *node) bool {
	return func(rule *node) bool {
		if s.URL != "" {
			pattern := onlyStars(strings.ToLower(strings.TrimSuffix(rule.get("serverUrl").scalarText(), "/")))
			return pattern != "" && glob.Any([]string{pattern, pattern + "/*"}, strings.ToLower(s.URL))
		}
		isWord := func(n *node, word string) bool { return n.text == word }
		return slices.EqualFunc(rule.get("serverCommand").elements(), append([]string{s.Command}, s.Args...), isWord)
	}
}

// Clients replace these characters when they put a server's name before a tool's.
var notInToolName = lazy.Regexp(`[^\w-]`)

func (r rules) excludedTools(name string) (patterns []string) {
	spellings := slices.Compact([]string{name, notInToolName().ReplaceAllString(name, "_")})
	for _, rule := range r.geminiTools {
		tool := rule.text
		for _, server := range spellings {
			tool = strings.TrimPrefix(strings.TrimPrefix(tool, server+"__"), "mcp_"+server+"_")
		}
		if !strings.Contains(tool, "(") { // a built-in tool and its arguments
			patterns = append(patterns, tool)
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
	if i := slices.IndexFunc(e.rules.deniedOtherwise, picks(*s)); i >= 0 {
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
