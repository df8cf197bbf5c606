package config

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

var crush = &client{
	name:          Crush,
	root:          "mcp",
	files:         []string{"crush.json", ".crush.json"},
	folder:        ".crush",
	expand:        expandCrush,
	bareVariables: true,
	keys:          map[string]reading{"timeout": seconds.in("connect_timeout")},
	ruleFiles: func(d *document) []ruleFile {
		return ruleFilesAt(filepath.Join(d.userFolder("XDG_CONFIG_HOME", ".config"), "crush", "crush.json"),
			filepath.Join(d.workspace, "crush.json"), filepath.Join(d.workspace, ".crush.json"))
	},
	finish: func(e *entry) {
		for _, tool := range flatten(e.settings.all("options", "disabled_tools")) {
			e.server.Tools.Exclude = append(e.server.Tools.Exclude, afterPrefix(tool.text, "mcp_"+e.name+"_")...)
		}
	},
}

func expandCrush(e *entry, text string) (string, error) {
	if strings.Contains(text, "$(") {
		return "", errors.New("has a $(command), and loading a file runs nothing; use a variable or headers_helper")
	}
	return e.expandDollars(text, 0)
}

// ownerOfMCP tells apart the clients that keep their servers under mcp. It returns the generic client for a
// file that is not Crush's, and has entries that opencode would refuse.
func (d *document) ownerOfMCP(servers *node) *client {
	schema := d.root.get("$schema").scalarText()
	name := strings.ToLower(filepath.Base(d.absolute))
	notOpenCodes := func(m member) bool {
		return m.value.has("args", "env", "disabled") || m.value.get("command").scalarText() != "" ||
			!slices.Contains([]string{"", "local", "remote"}, m.value.get("type").scalarText())
	}
	switch {
	case dialectOfPath(d.absolute) == Crush || strings.HasSuffix(schema, "/crush.json"):
		return crush
	case strings.HasPrefix(name, "opencode.") || strings.Contains(schema, "opencode.ai"):
		return openCode
	case slices.ContainsFunc(servers.members, notOpenCodes):
		return clientNamed(Generic)
	}
	return openCode
}
