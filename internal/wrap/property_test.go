package wrap_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/wrap"
)

func inUTF16(order binary.AppendByteOrder) func(string) string {
	return func(text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
}

// savings are the ways in which people's editors save a text.
var savings = []func(string) string{
	func(s string) string { return s },
	func(s string) string { return "\uFEFF" + s },
	func(s string) string { return "\n\n" + strings.ReplaceAll(s, "\n", "  \n\n") },
	strings.NewReplacer("\n", "\r\n").Replace,
	strings.NewReplacer("\n", "\r").Replace,
	strings.TrimSpace,
	inUTF16(binary.LittleEndian),
	inUTF16(binary.BigEndian),
}

// checkLaws holds a wrapped file to what the loader, which shares no code with the editor, makes of it.
func checkLaws(t *testing.T, path, text string) wrap.Result {
	t.Helper()
	result := run(t, wrap.Wrap, path, text)
	wrapped := string(result.Content)
	yields(t, wrap.Wrap, path, wrapped, wrapped)
	yields(t, wrap.Unwrap, path, wrapped, text)
	yields(t, wrap.Unwrap, path, text, text)

	loader := config.Loader{Lookup: func(string) (string, bool) { return "value", true }}
	before, err := loader.Parse(path, []byte(text))
	assert.NoError(t, err)
	after, err := loader.Parse(path, result.Content)
	assert.NoError(t, err)
	for name, want := range before.Servers {
		got := after.Servers[name]
		if want.Command != "" && !want.MalwareCheck {
			want.Args = slices.Concat([]string{"run", "--lazy", "--name", name, "--", want.Command}, want.Args)
			want.Command = "mcpkeep"
		}
		if got.Err, want.Err = nil, nil; !reflect.DeepEqual(got, want) {
			t.Fatalf("%s is %q %q in\n%s\n%+v", name, got.Command, got.Args, wrapped, result.Outcomes)
		}
	}
	return result
}

func TestEachDialectsSampleHoweverItIsSaved(t *testing.T) {
	changed := 0
	assert.NoError(t, filepath.WalkDir("../../config/testdata", func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() || strings.HasSuffix(path, ".env") {
			return err
		}
		text, err := os.ReadFile(path)
		for _, save := range savings {
			changed += checkLaws(t, path, save(strings.ReplaceAll(string(text), "\r\n", "\n"))).Changed()
		}
		return err
	}))
	if changed < 15*len(savings) {
		t.Errorf("only %d servers were wrapped", changed)
	}
}

// An author writes configs with the freedom that each syntax allows.
type author struct{ *rand.Rand }

func (a author) pick(choices ...string) string { return choices[a.IntN(len(choices))] }

// pairs returns an entry's keys in any order. An empty value leaves its key out.
func (a author) pairs(keysAndValues ...string) (pairs []string) {
	for pair := range slices.Chunk(keysAndValues, 2) {
		if pair[1] != "" {
			pairs = append(pairs, pair[0]+pair[1])
		}
	}
	a.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	return pairs
}

func (a author) json() (path, text string) {
	gap := func() string { return a.pick("", "", " ", "\n  ", "\n\t", " /* é, ] */ ", " // \"a\",\n ") }
	enclose := func(open, end string, parts []string) string {
		if len(parts) == 0 {
			return open + gap() + end
		}
		return open + gap() + strings.Join(parts, gap()+","+gap()) + a.pick("", ",") + gap() + end
	}
	var entries []string
	for _, name := range []string{`"s"`, `"日本 \"😀\""`, `"-\u0074"`} {
		args := enclose("[", "]", []string{`"--"`, `"run"`, `1.10`, `"${A}"`}[a.IntN(5):])
		command := a.pick(`"x"`, `"C:\\Program Files\\x.exe"`, `"\/opt\/Zo\u00eb"`, `"${A}/x"`)
		entries = append(entries, name+":"+gap()+enclose("{", "}", a.pairs(
			`"command":`+gap(), command, `"args":`+gap(), a.pick("", args, args), `"env": `, a.pick("", `{"command": "e"}`))))
	}
	root := a.pick("mcpServers", "servers", "mcp_servers", "context_servers", "amp.mcpServers", "mcp")
	return "c.json", `{"` + root + `":` + gap() + enclose("{", "}", entries) + "}\n"
}

func (a author) toml() (path, text string) {
	text = "# é\n[mcp_servers]\n"
	var tables string
	for _, name := range []string{"s", `"日本 😀"`, "'a.b'"} {
		pairs := a.pairs(
			a.pick("command = ", `"command"=`), a.pick(`"x"`, `'C:\x'`, `"""x"""`, "'''x'''"),
			"args = ", a.pick("", "[]", "[ ]", "[ # none\n]", `["-y",'é']`, "[\n  '-y', # why\n  \"b\",\n]"),
			"enabled = ", a.pick("", "true"))
		end := a.pick("\n", " # c\n", "\n\n  ")
		switch a.IntN(3) {
		case 0:
			text += name + " = {" + strings.Join(pairs, ", ") + "}\n"
		case 1:
			text += name + " . " + strings.Join(pairs, end+name+".") + end
		default:
			tables += "[mcp_servers." + name + "]\n" + strings.Join(pairs, end) + end
		}
	}
	return "c.toml", text + tables
}

func (a author) yaml() (path, text string) {
	inList := a.IntN(3) == 0
	text = a.pick("", "---\n", "# é\n") + map[bool]string{true: "mcpServers:\n", false: "mcp_servers:\n"}[inList]
	for _, name := range []string{"s", "日本 😀", "'123'"} {
		commands := []string{"x", "/opt/Zoë/x", `C:\x`, "'x'", `"x"`, "'a,b''c'", "./it's"}
		args := []string{"", "[]", "[ ]", "[-y, é]", "[\n      a, # why\n      b\n      ]"}
		head, own := "  "+name+": ", ""
		if inList {
			head, own = "  - ", name
		}
		if a.IntN(3) == 0 {
			text += head + "{" + strings.Join(a.pairs("name: ", own, "command: ", a.pick(commands...), "args: ", a.pick(args...)), ", ") + "}\n"
			continue
		}
		commands = append(commands, "/a,b/[x]", "/a#b", "\n      x")
		args = append(args, "\n    - -y\n    - b", "# c\n      # d\n      -   'a' # e", "\n    - >-\n      long")
		end := a.pick("\n", " # c\n", "\n\n")
		if !inList {
			head += "\n    "
		}
		pairs := a.pairs("name: ", own, "command: ", a.pick(commands...), "args: ", a.pick(args...), "cwd: ", a.pick("", "/é"))
		text += head + strings.Join(pairs, end+"    ") + end
	}
	return "c.yaml", text
}

func TestAnyLayoutIsWrappedAndRestored(t *testing.T) {
	for seed := range uint64(300) {
		a := author{rand.New(rand.NewPCG(seed, 1))}
		path, text := []func() (string, string){a.json, a.toml, a.yaml}[seed%3]()
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if result := checkLaws(t, path, savings[a.IntN(len(savings))](text)); result.Changed() != 3 {
				t.Errorf("%+v", result.Outcomes)
			}
			// One server at a time, with the user's own edit in between.
			comment := map[bool]string{true: "// later\n", false: "# later\n"}[path == "c.json"]
			first := run(t, wrap.Wrap, path, text, "s").Content
			all := run(t, wrap.Wrap, path, comment+string(first)).Content
			rest := run(t, wrap.Unwrap, path, string(all), "s").Content
			yields(t, wrap.Unwrap, path, string(rest), comment+text)
		})
	}
}
