package config_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/mcpkeep/mcpkeep/config"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, save := range map[string]func(string) string{
		"BOM":                 func(s string) string { return "\uFEFF" + s },
		"CRLF":                crlf,
		"CR":                  strings.NewReplacer("\n", "\r").Replace,
		"PowerShell":          func(s string) string { return inUTF16(binary.LittleEndian, "\uFEFF"+crlf(s)) },
		"UTF-16 BE":           func(s string) string { return inUTF16(binary.BigEndian, "\uFEFF"+s) },
		"no final newline":    strings.TrimSpace,
		"blank lines, spaces": func(s string) string { return "\n\n" + strings.ReplaceAll(s, "\n", "  \n\n") },
	} {
		for _, s := range samples(t) {
			t.Run(name+"/"+s.path, func(t *testing.T) {
				sameServers(t, clean(t, parse(t, s.path, save(read(t, s.path)))), s.servers)
			})
		}
	}
}

func TestSpellingsOfOneConfig(t *testing.T) {
	want := map[string]config.Server{"日本語 😀": {Command: "/opt/Zoë/run", Timeout: time.Minute, Lazy: true}}
	for name, text := range map[string]string{
		"comments.json": "// top\n{\"mcp_servers\": { /* { */ \"日本語 😀\": {\"command\": \"/opt/Zoë/run\", // why\n\"timeout\": 60, \"lazy\": true,},},} // end",
		"quoted.json":   `{"mcp_servers": {"日本語 😀": {"command": "/opt/Zoë/run", "timeout": "60", "lazy": "Yes", "env": null, "args": []}}}`,
		"escapes.yaml":  "\t" + `{"mcp_servers": {"日本語 \ud83d\ude00": {"command": "\/opt\/Zo\u00eb\/run", "timeout": 6e1, "lazy": 1}}}`,
		"flow.yaml":     "{mcp_servers: {日本語 😀: {command: /opt/Zoë/run, timeout: 60, lazy: on}}}",
		"markers.yml":   "%YAML 1.1\n---\nmcp_servers: # all\n  日本語 😀:\n    command: >-\n      /opt/Zoë/run\n    timeout: 1m\n    lazy: true\n...\n---\n",
		"anchors.yaml": "a: &a {timeout: 60, lazy: false}\nb: &b {timeout: 5, command: /opt/Zoë/run}\nc: &c true\n" +
			"mcp_servers:\n  日本語 😀:\n    lazy: *c\n    <<: [*a, *b]\n",
	} {
		t.Run(name, func(t *testing.T) { sameServers(t, clean(t, parse(t, name, text)), want) })
	}
}

func TestNoServersIsAConfig(t *testing.T) {
	for _, text := range []string{"mcp_servers:\n", "mcp_servers: {}", "mcp_servers: []", `{"mcpServers": null}`, `{"servers": {}}`} {
		if servers := clean(t, parse(t, "c", text)); len(servers) != 0 {
			t.Errorf("%q: %v", text, servers)
		}
	}
}

func TestABrokenFileNamesItsLineAndCause(t *testing.T) {
	for _, c := range []struct {
		file, text  string
		line        int
		key, phrase string
	}{
		{"c.yaml", "mcp_servers:\n  s:\n\tcommand: x\n", 3, "", "not tabs"},
		{"c.yaml", native(local+"lazy: true") + "   timeout: 1\n", 5, "", "not valid YAML"},
		{"c.yaml", native(local + "args: [${WORD}]"), 4, "", "quote a variable"},
		{"c.yaml", native(local + `cwd: "C:\Users\me"`), 4, "", "single quotes"},
		{"c.yaml", native(local + "cwd: *x"), 4, "", "no anchor"},
		{"c.yaml", native(local + "cwd: !env X"), 4, "", "tags"},
		{"c.yaml", native(local + "<<: 1"), 3, "", "only a mapping"},
		{"c.yaml", native(local + "// enabled: false"), 4, "", "begins with #"},
		{"c.yaml", native(local) + "\u00a0\u00a0\u00a0\u00a0enabled: false\n", 4, "", "no-break"},
		{"c.yaml", native("lazy:\u00a0true\n" + local), 3, "", "no-break"},
		{"c.yaml", native(local) + "---\nmcp_servers: {}\n", 5, "", "second YAML document"},
		{"c.yaml", native(local) + "mcp_servers: {}\n", 4, "mcp_servers", "second set"},
		{"c.toml", "[mcp_servers.s]\ncommand = 'x'\n[mcp_servers.s]\n", 3, "", "already"},
		{"c.toml", "[mcp_servers.s]\ncwd = \"C:\\Users\"\n", 2, "", "single quotes"},
		{"c.toml", "[mcp_servers.s]\n\ncommand = “x”\n", 3, "", "straight quotes"},
		{"c.toml", "[mcp_servers.s]\ncommand = npx\n", 2, "", "not valid TOML"},
		{"c.json", inUTF16(binary.LittleEndian, "{}"), 1, "", "byte order mark"},
		{"c.json", "", 0, "", `written {"mcp_servers": {}}`},
		{"c.yaml", native("command: caf\xe9"), 3, "", "save the file as UTF-8"},
		{"c.yaml", "\n```yaml\n" + native(local) + "```\n", 2, "", "code fence"},
		{"c.json", "{\n\u00a0\u00a0\"servers\": {}}", 2, "", "no-break"},
		{"c.json", "{\"mcp\": {\"servers\": {},\n\"servers\": {}}}", 2, "mcp.servers", "second set"},
		{"c.json", "{\"servers\": {\n\"a\": {}\n\"b\": {}}}", 3, "", "not valid JSON"},
		{"c.json", "{\"servers\":\n{\"a\": {\"cwd\": \"C:\\Users\"}}}", 2, "", `each \ doubled`},
		{"c.json", "{\"servers\":\n{", 2, "", "not valid JSON"},
	} {
		t.Run(c.phrase, func(t *testing.T) {
			_, err := loader().Parse(c.file, []byte(c.text))
			if wantProblem(t, err, c.line, c.key, c.phrase); !strings.HasPrefix(err.Error(), c.file+":") {
				t.Errorf("no file in %q", err)
			}
		})
	}
}
