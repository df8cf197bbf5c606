package wrap

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
)

// An entry is one server, as it is written. Either command is a scalar and args may follow it, or command is a list.
type entry struct {
	name, project string
	keys          *value
	command, args field
}

// ownKeys has the key of the servers, for each dialect that has one to itself.
var ownKeys = map[config.Dialect]string{
	config.OpenCode: "mcp", config.Crush: "mcp", config.Zed: "context_servers", config.Goose: "extensions",
	config.Amp: "amp.mcpServers",
}

func findEntries(root *value, dialect config.Dialect) (entries []entry) {
	add := func(set *value, project string) {
		for _, f := range set.fields {
			if f.is(table) {
				entries = append(entries, newEntry(f.key, project, f.value))
			}
		}
		for _, item := range set.items { // Continue's
			if name := cmp.Or(item.get("name"), item.get("uses")); name.is(scalar) {
				entries = append(entries, newEntry(name.text, project, item))
			}
		}
	}
	var own *value
	if key, has := ownKeys[dialect]; has {
		own = root.get(key)
	}
	projects := cmp.Or(root.get("projects"), &value{}).fields
	projects = slices.DeleteFunc(slices.Clone(projects), func(block field) bool { return block.get("mcpServers") == nil })
	set := cmp.Or(own, root.get("mcp_servers"), root.get("mcpServers"), root.get("servers"), root.get("mcp.servers"),
		root.get("mcp").get("servers"))
	switch {
	case set != nil:
		add(set, "")
	case root.get("mcp").is(table) && root.get("mcp").get("command") == nil:
		add(root.get("mcp"), "")
	case len(projects) == 0:
		add(root, "") // a plugin's file
	}
	for _, block := range projects {
		add(block.get("mcpServers"), block.key)
	}
	return entries
}

func newEntry(name, project string, keys *value) entry {
	e := entry{name: name, project: project, keys: keys}
	e.command, e.args = cmp.Or(keys.field("command"), keys.field("cmd")), keys.field("args")
	if inner := e.command.value; inner.is(table) { // Zed's older form
		e.command, e.args = inner.field("path"), inner.field("args")
	}
	if e.command.is(list) {
		e.args = e.command
	}
	return e
}

func (e entry) start() int { return cmp.Or(e.command.value, e.keys).start }

// words returns the command and its arguments, with no variable filled in.
func (e entry) words() (words []string) {
	if e.command.is(scalar) {
		words = []string{e.command.text}
	}
	if e.args.is(list) {
		for _, item := range e.args.items {
			words = append(words, item.text)
		}
	}
	return words
}

func (e entry) isStdio() bool {
	isSet := func(key string) bool { return e.keys.get(key).is(scalar) && e.keys.get(key).text != "" }
	words := e.words()
	return (e.command.is(scalar) || e.command.is(list)) && len(words) > 0 && words[0] != "" &&
		!slices.ContainsFunc([]string{"url", "httpUrl", "serverUrl", "uri"}, isSet)
}

var mcpkeepProgram = regexp.MustCompile(`(?i)(?:^|[\\/])mcpkeep(?:\.exe)?$`)

// wrapping returns how many of the entry's first words are Wrap's, with any flags that the user has added
// among them. It is zero for an entry that is not wrapped.
func (e entry) wrapping() int { return wrappingOf(e.words()) }

func wrappingOf(words []string) int {
	end := slices.Index(words, "--")
	if end < 2 || end == len(words)-1 || words[1] != "run" {
		return 0
	}
	if flags := words[2:end]; slices.Contains(flags, "--lazy") && slices.Contains(flags, "--name") {
		return end + 1
	}
	return 0
}

// Inner returns a loaded entry with the command that it had before it was wrapped, if it was.
func Inner(server config.Server) config.Server {
	words := append([]string{server.Command}, server.Args...)
	if count := wrappingOf(words); count > 0 {
		server.Command, server.Args = words[count], words[count+1:]
	}
	return server
}

var variables = regexp.MustCompile(`\$?\{.*\}`)

// holdsArguments tells a command line from a path with a space in it.
func holdsArguments(command string) bool {
	command = variables.ReplaceAllString(command, "/")
	first, _, spaced := strings.Cut(command, " ")
	if !spaced {
		return false
	}
	info, err := os.Stat(first)
	return err == nil && !info.IsDir() || !strings.ContainsAny(first, `/\`) || strings.Contains(command, " --")
}

// obstacle says why the entry would not work the same if it were wrapped.
func (e entry) obstacle() string {
	words := e.words()
	elsewhere := cmp.Or(e.keys.get("experimental_environment"), e.keys.get("environment_id"))
	switch {
	case strings.ContainsAny(e.name, "${%") || e.name == "--" || e.name == "":
		return "its name could be misread on a command line; rename it"
	case words[0] != strings.TrimSpace(words[0]):
		return "its command has whitespace around it; remove that"
	case holdsArguments(words[0]):
		return "its command holds arguments too, which only some clients split; move them to args"
	case elsewhere.is(scalar) && elsewhere.text != "local":
		return "it runs on another machine"
	case e.keys.get("malware_check") != nil:
		return "its malware_check would no longer see the package"
	}
	if err := (config.Server{Command: words[0], Args: words[1:]}).Validate(); err != nil {
		return "`mcpkeep run` would not start it: " + strings.Split(err.Error(), ";")[0]
	}
	return ""
}

// uneditable says why the entry's text cannot be changed, where count items of its list are to be moved or passed.
func (e entry) uneditable(count int) string {
	given := map[string]bool{}
	for _, f := range e.keys.fields {
		if given[f.key] && (f.key == e.command.key || f.key == "args") {
			return f.key + " is given twice"
		}
		given[f.key] = true
	}
	if e.args.value == nil {
		return e.command.fixed
	}
	if !e.args.is(list) {
		return "args is not a list; write one, or delete the key"
	}
	why := cmp.Or(e.command.fixed, e.args.fixed)
	for _, item := range e.args.items[:min(count, len(e.args.items))] {
		if item.fixed == shared || item.fixed != "" && count > 1 {
			why = cmp.Or(why, item.fixed)
		}
	}
	return why
}
