package config

import (
	"slices"
	"strings"
)

var amp = &client{
	name:      Amp,
	root:      "amp.mcpServers",
	folder:    ".amp",
	ruleFiles: func(d *document) []ruleFile { return userAndProject(d, "amp", "settings.json", "settings.jsonc") },
	finish: func(e *entry) {
		applyAmpServerRules(e)
		applyAmpToolLists(e)
		applyAmpToolRules(e)
	},
}

// applyAmpServerRules obeys the first rule that matches. With none, the server is allowed.
func applyAmpServerRules(e *entry) {
	const key = "amp.mcpPermissions"
	for _, rule := range flatten(e.settings.all(key)) {
		e.key, e.line = key, rule.line
		matches, understood := ampRuleMatches(rule.get("matches"), e.server)
		action := rule.get("action").scalarText()
		switch {
		case understood && !matches:
			continue
		case understood && action == "allow":
		case understood && action == "reject":
			e.warn("rejects this server, so it is disabled")
			e.server.Disabled = true
		default:
			e.fail("has a rule that mcpkeep does not understand and that may reject this server, so it will not run it")
		}
		return
	}
}

func ampRuleMatches(conditions *node, s Server) (matches, understood bool) {
	if conditions == nil || conditions.kind != mapping {
		return false, false
	}
	facts := map[string]string{"url": s.URL}
	if s.URL == "" {
		facts = map[string]string{"command": s.Command, "args": strings.Join(s.Args, " ")}
	}
	understood = true
	for _, condition := range conditions.members {
		pattern := condition.value.text
		isRegexp := len(pattern) > 2 && strings.HasPrefix(pattern, "/") && strings.HasSuffix(pattern, "/")
		fact, applies := facts[condition.key]
		switch {
		case !slices.Contains([]string{"url", "command", "args"}, condition.key):
			understood = false
		case !applies:
			return false, true
		case condition.value.kind != scalar || isRegexp:
			understood = false
		case !matchesStars(pattern, fact):
			return false, true
		}
	}
	return true, understood
}

func applyAmpToolLists(e *entry) {
	var filter toolFilter
	if enabled := flatten(e.settings.all("amp.tools.enable")); len(enabled) > 0 {
		filter.add(deny, "*")
		for _, item := range enabled {
			filter.add(allow, ampPatterns(e.name, item.text)...)
		}
	}
	for _, item := range flatten(e.settings.all("amp.tools.disable")) {
		filter.add(deny, ampPatterns(e.name, item.text)...)
	}
	e.enforce(filter)
}

// ampPatterns takes a tool's own name, or its full one.
func ampPatterns(server, pattern string) []string {
	if strings.HasPrefix(pattern, "builtin:") {
		return nil
	}
	patterns := afterAmpPrefix(server, pattern)
	if !strings.HasPrefix(pattern, "mcp__") {
		patterns = append(patterns, wildcards(pattern))
	}
	return patterns
}

func afterAmpPrefix(server, pattern string) (patterns []string) {
	server = notInToolName().ReplaceAllString(server, "_")
	for _, spelling := range slices.Compact([]string{server, strings.ReplaceAll(server, "-", "_")}) {
		patterns = append(patterns, afterPrefix(pattern, "mcp__"+spelling+"__")...)
	}
	return patterns
}

// applyAmpToolRules reads rules of which the first that matches wins. One that depends on a call's
// arguments counts for every call if it restricts, and for none if it allows.
func applyAmpToolRules(e *entry) {
	const key = "amp.permissions"
	var filter toolFilter
	for _, rule := range slices.Backward(flatten(e.settings.all(key))) {
		patterns, action := afterAmpPrefix(e.name, rule.get("tool").scalarText()), rule.get("action")
		if len(patterns) == 0 || action == nil {
			continue
		}
		e.key, e.line = key, rule.line
		if v := e.verdictOf(action); v != allow || !rule.has("matches", "context") {
			filter.add(v, patterns...)
		}
	}
	e.enforce(filter)
}
