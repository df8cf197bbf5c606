package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var gemini = &client{
	name:          Gemini,
	files:         []string{".gemini/*", "gemini-extension.json"},
	timeoutUnit:   milliseconds,
	bareVariables: true,
	variable:      geminiVariable,
	unset:         map[string]unsetRule{"args": leftAsWritten, "url": leftAsWritten, "env": emptied},
	ruleFiles:     geminiRuleFiles,
	finish:        finishGemini,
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
	if filepath.Base(d.absolute) == "gemini-extension.json" { // any settings override an extension's
		files = ruleFilesAt(d.absolute)
	}
	user, project := filepath.Join(d.userFolder("GEMINI_CLI_HOME", ""), ".gemini"), filepath.Join(d.projectInUse(".gemini"), ".gemini")
	system := systemFolder("/etc/gemini-cli", "/Library/Application Support/GeminiCli", `C:\ProgramData\gemini-cli`)
	managed := cmp.Or(d.variablePath("GEMINI_CLI_SYSTEM_SETTINGS_PATH"), filepath.Join(system, "settings.json"))
	defaults := cmp.Or(d.variablePath("GEMINI_CLI_SYSTEM_DEFAULTS_PATH"), filepath.Join(filepath.Dir(managed), "system-defaults.json"))
	settings := ruleFilesAt(defaults, filepath.Join(user, "settings.json"), filepath.Join(project, "settings.json"), managed)
	files = slices.Concat(files, settings, namedPolicies(d, settings))
	for _, folder := range []string{user, project, system} {
		files = append(files, ruleFile{filepath.Join(folder, "policies", "*.toml"), under(folder)})
	}
	return append(files, ruleFile{filepath.Join(user, "mcp-server-enablement.json"), under("enablement")})
}

// namedPolicies lists the further files and folders of policies that the settings name.
func namedPolicies(d *document, settings []ruleFile) (files []ruleFile) {
	roots := []*node{d.root}
	for _, file := range settings {
		if samePath(file.path, d.absolute) {
			continue
		}
		if root, err := file.read(); err == nil { // readRuleFiles reports an error
			roots = append(roots, root)
		}
	}
	for _, root := range roots {
		for _, key := range []string{"policyPaths", "adminPolicyPaths"} {
			for _, item := range flatten(root.all(key)) {
				path := d.inProject(item.text)
				if filepath.Ext(path) != ".toml" {
					path = filepath.Join(path, "*.toml")
				}
				files = append(files, ruleFile{path, under(key)})
			}
		}
	}
	return files
}

func finishGemini(e *entry) {
	tools := &e.server.Tools
	for _, tool := range flatten(e.overrides.all("mcpServers", e.name, "excludeTools")) {
		tools.Exclude = withNames(tools.Exclude, wildcards(tool.text))
	}
	for _, list := range e.overrides.all("mcpServers", e.name, "includeTools") {
		names, _ := e.names(list)
		tools.Include = inBoth(tools.Include, names)
	}
	e.key, e.line = "tools.confirmationRequired", 0
	for _, tool := range flatten(e.settings.all("tools", "confirmationRequired")) {
		e.enforce(toolFilter{asked: afterGeminiPrefix(tool.text, e.name)})
	}
	applyGeminiPolicies(e)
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
			// So does a wildcard for part of a tool's name, which Gemini does not match.
			switch v := e.verdictOf(decision); {
			case v != allow:
				filter.add(v, withPunctuation(patterns)...)
			case !rule.has("argsPattern", "modes", "interactive", "subagent", "toolAnnotations"):
				filter.add(v, slices.DeleteFunc(patterns, func(p string) bool { return p != "*" && strings.ContainsAny(p, "*?") })...)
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
			patterns = append(patterns, afterGeminiPrefix(tool.text, server)...)
		}
	}
	return patterns
}

var notInGeminiName = lazy.Regexp(`[^\w.:-]`)

// afterGeminiPrefix returns the server's tools that a pattern for full names covers. Those are mcp_SERVER_TOOL,
// with no second mcp_ for a server whose name begins so, and were SERVER__TOOL in earlier releases.
func afterGeminiPrefix(pattern, server string) (patterns []string) {
	for _, name := range []string{server, notInGeminiName().ReplaceAllString(server, "_"), notInToolName().ReplaceAllString(server, "_")} {
		for _, prefix := range []string{"mcp_" + name + "_", "mcp_" + strings.TrimPrefix(name+"_", "mcp_"), name + "__"} {
			patterns = withNames(patterns, afterPrefix(pattern, prefix)...)
		}
	}
	return patterns
}
