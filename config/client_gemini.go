package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
)

var gemini = &client{
	name:          Gemini,
	files:         []string{".gemini/*", "gemini-extension.json"},
	timeoutUnit:   milliseconds,
	bareVariables: true,
	variable:      geminiVariable,
	unset:         map[string]unsetRule{"args": leftAsWritten, "url": leftAsWritten, "env": emptied},
	ruleFiles:     geminiRuleFiles,
	finish:        applyGeminiPolicies,
}

// geminiVariable knows those of an extension's manifest.
func geminiVariable(d *document, name string) (string, bool) {
	value, known := map[string]string{"extensionPath": d.folder(), "workspacePath": d.project}[name]
	return value, known
}

func geminiRuleFiles(d *document) (files []ruleFile) {
	if d.guessed { // others have copied its keys
		return nil
	}
	user := filepath.Join(d.userFolder("GEMINI_CLI_HOME", ""), ".gemini")
	system := systemFolder("/etc/gemini-cli", "/Library/Application Support/GeminiCli", `C:\ProgramData\gemini-cli`)
	for _, folder := range []string{user, filepath.Join(d.projectInUse(".gemini"), ".gemini"), system} {
		files = append(files, ruleFile{path: filepath.Join(folder, "settings.json")},
			ruleFile{filepath.Join(folder, "policies", "*.toml"), under(folder)})
	}
	return append(files, ruleFile{filepath.Join(user, "mcp-server-enablement.json"), under("enablement")})
}

// under files a document as {sideFiles: {key: document}}, so that none of its keys is taken for a setting.
func under(key string) func(*node) *node {
	return func(root *node) *node {
		return &node{kind: mapping, members: []member{{key: sideFiles, value: &node{
			kind: mapping, members: []member{{key: key, value: root}},
		}}}}
	}
}

// sideFiles is a key that no text file holds.
const sideFiles = "\x00"

// applyGeminiPolicies reads rules of which the highest priority wins, and of equals the first.
// No folder's rule lifts another folder's.
func applyGeminiPolicies(e *entry) {
	e.key, e.line = "policies", 0
	folders := map[string][]*node{}
	var order []string
	for _, file := range e.settings.all(sideFiles) {
		m := file.members[0]
		if anyFlag(m.value.all(e.switchName(e.name), "enabled"), false) {
			e.server.Disabled = true
			e.at("").warn(offElsewhere)
		}
		if !slices.Contains(order, m.key) {
			order = append(order, m.key)
		}
		folders[m.key] = append(folders[m.key], m.value.get("rule").elements()...)
	}
	priority := func(rule *node) int {
		number, _ := strconv.Atoi(rule.get("priority").scalarText())
		return number
	}
	for _, folder := range order {
		var filter toolFilter
		slices.SortStableFunc(folders[folder], func(a, b *node) int { return cmp.Compare(priority(b), priority(a)) })
		for _, rule := range slices.Backward(folders[folder]) {
			patterns, decision := geminiPatterns(rule, e.name), rule.get("decision")
			if len(patterns) == 0 || decision == nil {
				continue
			}
			// A rule with a condition counts for every call if it restricts, and for none if it allows.
			conditional := rule.has("argsPattern", "modes", "interactive", "subagent", "toolAnnotations")
			if v := e.verdictOf(decision); v != allow || !conditional {
				filter.add(v, patterns...)
			}
		}
		e.enforce(filter)
	}
}

func geminiPatterns(rule *node, server string) (patterns []string) {
	tools, named := rule.get("toolName").elements(), rule.get("mcpName").scalarText()
	if named != "" && named != "*" && named != server || rule.has("commandPrefix", "commandRegex") {
		return nil
	}
	if named != "" && len(tools) == 0 {
		return []string{"*"}
	}
	for _, tool := range tools {
		if named != "" {
			patterns = append(patterns, wildcards(tool.text))
		} else {
			patterns = slices.Concat(patterns, afterPrefix(tool.text, "mcp_"+server+"_"), afterPrefix(tool.text, server+"__"))
		}
	}
	return patterns
}
