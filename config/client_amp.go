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
	finish:    finishAmp,
}

// finishAmp applies each file's lists on their own, so that what one file allows lifts no rule of another.
func finishAmp(e *entry) {
	for _, rules := range e.settings.all(ampServerRules) {
		applyAmpServerRules(e, rules.elements())
	}
	applyAmpToolLists(e)
	for _, rules := range e.settings.all(ampToolRules) {
		applyAmpToolRules(e, rules.elements())
	}
}

const ampServerRules, ampToolRules = "amp.mcpPermissions", "amp.permissions"

// applyAmpServerRules obeys the first rule that matches. With none, the server is allowed.
func applyAmpServerRules(e *entry, rules []*node) {
	for _, rule := range rules {
		e.key, e.line = ampServerRules, rule.line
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
	facts := map[string][]string{"url": {s.URL}}
	if s.URL == "" { // a command's pattern may take in the arguments
		args := strings.Join(s.Args, " ")
		facts = map[string][]string{"command": {s.Command, s.Command + " " + args}, "args": {args}}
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
		case !matchesStars(pattern, fact...):
			return false, true
		}
	}
	return true, understood
}

func applyAmpToolLists(e *entry) {
	for _, enabled := range e.settings.all("amp.tools.enable") {
		if enabled.isEmpty() {
			continue
		}
		only := []string{}
		for _, item := range enabled.elements() {
			only = append(only, ampPatterns(e.name, item.text)...)
		}
		if !slices.Contains(only, "*") {
			e.enforce(toolFilter{only: only})
		}
	}
	var filter toolFilter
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
func applyAmpToolRules(e *entry, rules []*node) {
	var filter toolFilter
	for _, rule := range slices.Backward(rules) {
		patterns, action := afterAmpPrefix(e.name, rule.get("tool").scalarText()), rule.get("action")
		if len(patterns) == 0 || action == nil {
			continue
		}
		e.key, e.line = ampToolRules, rule.line
		if v := e.verdictOf(action); v != allow || !rule.has("matches", "context") {
			filter.add(v, patterns...)
		}
	}
	e.enforce(filter)
}
