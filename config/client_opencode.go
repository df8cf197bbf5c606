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
	ruleFiles: func(d *document) []ruleFile {
		inProject := ruleFilesAt(filepath.Join(d.workspace, "opencode.json"), filepath.Join(d.workspace, "opencode.jsonc"))
		return slices.Insert(userAndProject(d, "opencode", "opencode.json", "opencode.jsonc"), 2, inProject...)
	},
	finish: finishOpenCode,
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
	for _, key := range []string{"tools", "permission"} {
		for _, section := range e.settings.all(key) {
			e.key, e.line = key, section.line
			if section.kind == scalar {
				filter.add(e.verdictOf(section), "*")
			}
			for _, rule := range section.members {
				patterns := afterPrefix(rule.key, server+"_")
				if rule.key == e.name { // as opencode's manual writes it
					patterns = []string{"*"}
				}
				// A mapping tells inputs apart, and an MCP tool's input is always *.
				action := cmp.Or(rule.value.get("*"), rule.value)
				if len(patterns) > 0 && action.kind == scalar {
					filter.add(e.verdictOf(action), withPunctuation(patterns)...)
				}
			}
		}
	}
	e.enforce(filter)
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
