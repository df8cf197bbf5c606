package config

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var claude = &client{
	name:        Claude,
	files:       []string{"claude_desktop_config.json", ".mcp.json", ".claude.json", ".claude/*"},
	timeoutUnit: milliseconds,
	unset:       map[string]unsetRule{"args": leftAsWritten, "env": leftAsWritten, "url": leftAsWritten},
	variable:    claudeVariable,
	ruleFiles:   claudeRuleFiles,
	finish:      finishClaude,
}

// claudeRuleFiles lists Claude Code's settings, which say nothing of Claude Desktop's servers.
func claudeRuleFiles(d *document) []ruleFile {
	if strings.EqualFold(filepath.Base(d.absolute), "claude_desktop_config.json") {
		return nil
	}
	project := d.projectInUse(".claude")
	system := systemFolder("/etc/claude-code", "/Library/Application Support/ClaudeCode", `C:\Program Files\ClaudeCode`)
	files := ruleFilesAt(filepath.Join(d.userFolder("CLAUDE_CONFIG_DIR", ".claude"), "settings.json"),
		filepath.Join(project, ".claude", "settings.json"), filepath.Join(project, ".claude", "settings.local.json"),
		filepath.Join(fromRepository(project)[0], ".claude", "settings.local.json"),
		filepath.Join(system, "managed-settings.json"), filepath.Join(system, "managed-settings.d", "*.json"))
	if !d.isProjectFile() {
		for i := range files {
			files[i].pick = withoutProjectSwitches
		}
		return files
	}
	state := filepath.Join(d.userFolder("CLAUDE_CONFIG_DIR", ""), ".claude.json")
	return append(files, ruleFile{state, func(root *node) *node {
		switches := &node{kind: mapping}
		for _, block := range blocksInRepository(root, project) {
			for _, m := range block.members {
				if m.key == "disabledMcpServers" || m.key == "disabledMcpjsonServers" {
					switches.members = append(switches.members, m)
				}
			}
		}
		return switches
	}})
}

// withoutProjectSwitches drops the list that is about a project's .mcp.json alone.
func withoutProjectSwitches(root *node) *node {
	return &node{kind: root.kind, members: slices.DeleteFunc(slices.Clone(root.members), func(m member) bool {
		return m.key == "disabledMcpjsonServers"
	})}
}

// The variables that Claude Code sets itself.
const (
	pluginRoot = "CLAUDE_PLUGIN_ROOT"
	pluginData = "CLAUDE_PLUGIN_DATA"
	projectDir = "CLAUDE_PROJECT_DIR"
)

func (d *document) mayBeClaudes() bool { return d.client.name == Claude || d.client.name == Generic }

func (d *document) isProjectFile() bool {
	return d.client.name == Claude && !d.plugin && strings.EqualFold(filepath.Base(d.absolute), ".mcp.json")
}

// finishClaude starts each process where Claude Code would: in the project, which is the folder of a
// project's .mcp.json, and the one in use for any other file.
func finishClaude(e *entry) {
	s := &e.server
	servesAnyProject := e.plugin || hasProjects(e.root)
	if e.isProjectFile() || servesAnyProject && e.loader.Workspace != "" {
		e.startIn(e.workspace)
	}
	if s.HeadersHelper != "" && s.Cwd == "" && hasProjects(e.root) {
		s.Cwd = e.project
	}
	if !e.plugin || s.Command == "" && s.HeadersHelper == "" {
		return
	}
	for _, name := range []string{pluginRoot, pluginData, projectDir} {
		value, _ := e.lookup(name)
		e.addEnv(name, value)
		if runtime.GOOS == "windows" { // elsewhere the shell reads this form itself
			s.HeadersHelper = strings.ReplaceAll(s.HeadersHelper, "${"+name+"}", "%"+name+"%")
		}
	}
}

func claudeVariable(d *document, name string) (value string, known bool) {
	switch {
	case name == pluginRoot:
		return d.pluginFolder(), true
	case name == pluginData:
		return d.pluginDataFolder()
	case name == projectDir && d.isProjectFile():
		return d.workspace, true
	case name == projectDir:
		return d.project, true
	}
	return "", false
}

func (d *document) pluginFolder() string {
	if filepath.Base(d.folder()) == ".claude-plugin" {
		return filepath.Dir(d.folder())
	}
	return d.folder()
}

// An installed plugin lies in plugins/cache/MARKETPLACE/NAME/VERSION.
var installedPlugin = lazy.Regexp(`/plugins/cache/([^/]+)/([^/]+)/[^/]+$`)

// pluginDataFolder returns the folder that Claude Code gives the plugin, so that both see the same state.
func (d *document) pluginDataFolder() (string, bool) {
	id := filepath.Base(d.pluginFolder()) + "-inline"
	if parts := installedPlugin().FindStringSubmatch(filepath.ToSlash(d.pluginFolder())); parts != nil {
		id = parts[2] + "-" + parts[1]
	}
	settings, _ := d.loader.Lookup("CLAUDE_CONFIG_DIR")
	if settings == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", false
		}
		settings = filepath.Join(home, ".claude")
	}
	return filepath.Join(settings, "plugins", "data", notInToolName().ReplaceAllString(id, "-")), true
}

// claudeNames returns the ways in which a rule may spell the server, before a tool's name.
func (e *entry) claudeNames() []string {
	names := []string{e.name, notInToolName().ReplaceAllString(e.name, "_")}
	if e.plugin {
		plugin := filepath.Base(e.pluginFolder())
		if parts := installedPlugin().FindStringSubmatch(filepath.ToSlash(e.pluginFolder())); parts != nil {
			plugin = parts[2]
		}
		names = append(names, notInToolName().ReplaceAllString("plugin_"+plugin+"_"+e.name, "_"))
	}
	return slices.Compact(names)
}

// claudePatterns returns the tools of this server that rules such as mcp__files__write_* name.
func (e *entry) claudePatterns(rules []*node) (patterns []string) {
	for _, rule := range rules {
		for _, server := range e.claudeNames() {
			found := afterPrefix(rule.text, "mcp__"+server+"__")
			if rule.text == "mcp__"+server {
				found = []string{"*"}
			}
			if !strings.Contains(rule.text, "(") { // a built-in tool and its arguments
				patterns = withNames(patterns, withPunctuation(found)...)
			}
		}
	}
	return patterns
}

// hasProjects recognises ~/.claude.json, which has a block for each folder that Claude Code was run in.
func hasProjects(root *node) bool {
	listsServers := func(block member) bool { return block.value.has("mcpServers") }
	return slices.ContainsFunc(root.get("projects").entries(), listsServers)
}

// blocksOf returns the blocks of a project, whose path may be spelled in several ways.
func blocksOf(root *node, project string) (blocks []*node) {
	if !root.has("projects") {
		return nil
	}
	resolved, _ := filepath.EvalSymlinks(project)
	for _, block := range root.get("projects").entries() {
		if samePath(block.key, project) || samePath(block.key, cmp.Or(resolved, project)) {
			blocks = append(blocks, block.value)
		}
	}
	return blocks
}

// blocksInRepository adds the blocks of the project's repository, whose switches hold in all its folders.
func blocksInRepository(root *node, project string) []*node {
	if !root.has("projects") {
		return nil
	}
	return slices.Concat(blocksOf(root, project), blocksOf(root, fromRepository(project)[0]))
}

func samePath(a, b string) bool {
	a, b = filepath.Clean(a), filepath.Clean(b)
	return a == b || runtime.GOOS == "windows" && strings.EqualFold(a, b)
}

// joinProject adds the project's servers to the file's. They win by name.
func (d *document) joinProject() {
	if d.isNative() || !hasProjects(d.root) {
		return
	}
	var own []member
	for _, block := range blocksOf(d.root, d.project) {
		own = append(own, block.get("mcpServers").entries()...)
	}
	if len(own) == 0 {
		d.warnOfOtherProjects()
		return
	}
	replaced := map[string]bool{}
	for _, m := range own {
		replaced[m.key] = true
	}
	kept := slices.DeleteFunc(slices.Clone(d.servers.members), func(m member) bool { return replaced[m.key] })
	d.servers = &node{kind: mapping, members: append(kept, own...)}
}

func (d *document) warnOfOtherProjects() {
	for _, block := range d.root.get("projects").entries() {
		if len(block.value.get("mcpServers").entries()) > 0 {
			d.warn(block.line, "projects", "%q has no servers of its own; those of other projects, such as %q, "+
				"are not read unless you work in that folder", d.project, block.key)
			return
		}
	}
}

// readToolPolicies reads the Claude Agent SDK's list of tools. It is no allow list: a tool that has no
// policy is only described.
func readToolPolicies(e *entry, n *node) {
	var filter toolFilter
	for _, tool := range n.items {
		name := tool.get("name").scalarText()
		if name == "" {
			e.line = tool.line
			e.fail("must be a list of names, or of mappings that each have a name")
			return
		}
		strictest := allow
		for _, policy := range slices.Concat(tool.all("permission_policy"), tool.all("org_max_permission")) {
			strictest = max(strictest, e.verdictOf(policy))
		}
		if strictest != allow {
			filter.add(strictest, wildcards(name))
		}
	}
	addsTo("tools", func(e *entry, _ *node) { e.enforce(filter) })(e, n)
}
