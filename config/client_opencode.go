package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var openCode = &client{
	name:              OpenCode,
	root:              "mcp",
	folder:            ".opencode",
	expand:            expandOpenCode,
	unset:             map[string]unsetRule{"args": emptied, "env": emptied, "url": emptied},
	startsInWorkspace: true,
	keys: map[string]reading{
		"type":        readOpenCodeType,
		"command":     readCommandList,
		"environment": as("env"),
		"oauth":       readOAuthOrFalse,
		"timeout":     readOpenCodeTimeout,
	},
	ruleFiles:    openCodeRuleFiles,
	joinsEntries: true,
	finish:       finishOpenCode,
}

func openCodeRuleFiles(d *document) []ruleFile {
	user, project := filepath.Join(d.userFolder("XDG_CONFIG_HOME", ".config"), "opencode"), fromRepository(d.workspace)
	var ownFolders []string
	for _, folder := range slices.Backward(project) {
		ownFolders = append(ownFolders, filepath.Join(folder, ".opencode"))
	}
	ownFolders = append(ownFolders, homeFolder(".opencode"), d.variablePath("OPENCODE_CONFIG_DIR"),
		systemFolder("/etc/opencode", "/Library/Application Support/opencode", `C:\ProgramData\opencode`))
	return slices.Concat(
		ruleFilesIn([]string{user}, "config.json", "opencode.json", "opencode.jsonc"),
		ruleFilesAt(d.variablePath("OPENCODE_CONFIG")),
		ruleFilesIn(slices.Concat(project, ownFolders), "opencode.json", "opencode.jsonc"),
	)
}

func readOpenCodeTimeout(e *entry, n *node) {
	if number, bare := e.bareNumber(n); bare && number < 1000 {
		e.warn(`%s is read as milliseconds, as opencode does; write the unit to be sure, as in "60s"`, quoted(n))
	}
	milliseconds.in("connect_timeout")(e, n)
}

func readOpenCodeType(e *entry, n *node) {
	if strings.EqualFold(strings.TrimSpace(n.text), "remote") {
		n = n.withText("auto")
	}
	e.nativeKey("transport", n)
}

func readCommandList(e *entry, n *node) {
	words := n.elements()
	if len(words) == 0 {
		return
	}
	e.nativeKey("command", words[0])
	if len(words) > 1 {
		e.nativeKey("args", &node{kind: list, line: n.line, items: words[1:]})
	}
}

func readOAuthOrFalse(e *entry, n *node) {
	on, isFlag := parseFlag(n.text)
	switch {
	case !isFlag:
		e.nativeKey("oauth", n)
	case on:
		e.nativeKey("auth", n.withText("oauth"))
	default:
		e.nativeKey("auth", n.withText("none"))
	}
}

// finishOpenCode applies the file's tools and permission maps, whose keys are patterns for SERVER_TOOL.
func finishOpenCode(e *entry) {
	var filter toolFilter
	server := notInToolName().ReplaceAllString(e.name, "_")
	for _, rule := range openCodeRules(e.settings) {
		e.key, e.line = rule.section, rule.line
		patterns := afterPrefix(rule.pattern, server+"_")
		if rule.pattern == e.name { // as opencode's manual writes it
			patterns = []string{"*"}
		}
		if len(patterns) > 0 {
			filter.add(e.verdictOf(rule.action), withPunctuation(patterns)...)
		}
	}
	e.enforce(filter)
}

type openCodeRule struct {
	section, pattern string
	line             int
	action           *node
}

// openCodeRules joins the maps of all the files, as opencode does: a key that is given again has its last
// value, in its first place. The place matters, since the last rule that matches wins.
func openCodeRules(settings *node) (rules []openCodeRule) {
	places := map[string]int{}
	for _, key := range []string{"tools", "permission"} {
		for _, section := range settings.all(key) {
			members := section.members
			if section.kind == scalar {
				members = []member{{key: "*", value: section}}
			}
			for _, m := range members {
				// A mapping tells inputs apart, and an MCP tool's input is always *.
				rule := openCodeRule{key, m.key, section.line, cmp.Or(m.value.get("*"), m.value)}
				switch place, given := places[m.key]; {
				case rule.action.kind != scalar:
				case given:
					rules[place] = rule
				default:
					places[m.key], rules = len(rules), append(rules, rule)
				}
			}
		}
	}
	return rules
}

const maxIncludedBytes = 64 << 10

var openCodeVariable = lazy.Regexp(`\{env:([^}]+)\}|\{file:((?:\{env:[^}]+\}|[^{}])+)\}`)

func expandOpenCode(e *entry, text string) (string, error) {
	return e.replace(text, openCodeVariable(), func(match []string) (string, error) {
		if name := match[1]; name != "" {
			return e.valueOf(name, match[0])
		}
		path, err := expandOpenCode(e, match[2])
		if err != nil {
			return "", err
		}
		path = homedir.Expand(path)
		if !filepath.IsAbs(path) {
			path = filepath.Join(e.folder(), path)
		}
		content, err := readSideFile(path, maxIncludedBytes)
		value := strings.TrimSpace(string(content))
		e.keepSecret(value)
		return value, err
	})
}
