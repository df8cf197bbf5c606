package treetest

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

var must = assert.NoError

// read returns the files that match, by their absolute paths.
func read(t *testing.T, patterns ...string) map[string]string {
	top, err := filepath.Abs(root)
	must(t, err)
	files := map[string]string{}
	for _, pattern := range patterns {
		names, _ := filepath.Glob(filepath.Join(top, pattern))
		if len(names) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, name := range names {
			data, err := os.ReadFile(name)
			must(t, err)
			files[name] = strings.ReplaceAll(string(data), "\r\n", "\n")
		}
	}
	return files
}

func manual(t *testing.T) map[string]string {
	return read(t, "*.md", "docs/*.md", "docs/guides/*.md", "docs/reference/*.md", "docs/diagrams/README.md")
}

// blocks returns the fenced blocks of a language, by "file:line".
func blocks(t *testing.T, pages map[string]string, language string) map[string]string {
	found := map[string]string{}
	for name, page := range pages {
		for _, at := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatchIndex(page, -1) {
			found[fmt.Sprintf("%s:%d", name, strings.Count(page[:at[2]], "\n")+1)] = page[at[2]:at[3]]
		}
	}
	if len(found) == 0 {
		t.Fatalf("the manual has no %s block", language)
	}
	return found
}

// program completes a run of statements, which may use ctx, cfg and sup.
func program(place, code string) string {
	if strings.HasPrefix(code, "package ") {
		return "//line " + place + "\n" + code
	}
	body := "func _(ctx context.Context, cfg *config.Config, sup *mcpkeep.Supervisor) error {{\n//line " + place + "\n" + code + "}\nreturn nil }\n"
	header := "package snippet\n"
	for _, name := range strings.Fields("context encoding/json errors fmt io/fs log log/slog net/http os strings time github.com/modelcontextprotocol/go-sdk/mcp " +
		strings.ReplaceAll("@ @/config @/conformance @/control @/debugpage @/fsm @/otelkeep @/render @/states @/toolsearch @/transport", "@", module)) {
		if regexp.MustCompile(`[^\w."/]` + path.Base(name) + `\.[A-Z]`).MatchString(regexp.MustCompile(`\s// .*`).ReplaceAllString(body, "")) {
			header += fmt.Sprintf("import %q\n", name)
		}
	}
	return header + body
}

// compile builds packages, each given as its files' texts by name, as if they were in the module at dir.
func compile(t *testing.T, dir string, packages []map[string]string) {
	dir, err := filepath.Abs(filepath.Join(root, dir))
	must(t, err)
	scratch, overlay := t.TempDir(), map[string]string{}
	overlayFile := filepath.Join(scratch, "overlay.json")
	args := []string{"build", "-C", dir, "-o", os.DevNull, "-overlay", overlayFile}
	for i, files := range packages {
		folder := fmt.Sprint("example", i)
		args = append(args, "./"+folder)
		for name, text := range files {
			saved := filepath.Join(scratch, folder+name)
			overlay[filepath.Join(dir, folder, name)] = saved
			must(t, os.WriteFile(saved, []byte(text), 0o600))
		}
	}
	encoded, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	must(t, err)
	must(t, os.WriteFile(overlayFile, encoded, 0o600))
	goTool(t, args...)
}

// released holds the examples of the latest release, in a folder that is named for it. `make release-examples`
// writes them. If one fails, a user's program or config has broken too.
const released = "internal/testing/treetest/testdata/released/*/"

func eachManual(t *testing.T, check func(t *testing.T, pages map[string]string)) {
	t.Run("current", func(t *testing.T) { check(t, manual(t)) })
	t.Run("released", func(t *testing.T) { check(t, read(t, released+"*.md", released+"docs/*.md")) })
}

func TestGoInTheManualCompiles(t *testing.T) {
	eachManual(t, func(t *testing.T, pages map[string]string) {
		var packages []map[string]string
		for place, code := range blocks(t, pages, "go") {
			packages = append(packages, map[string]string{"code.go": program(place, code)})
		}
		compile(t, ".", packages)
	})
}

func TestTheReleasedAgentCompiles(t *testing.T) {
	files := map[string]string{}
	for name, code := range read(t, released+"examples/agent/*.go.txt") {
		files[strings.TrimSuffix(filepath.Base(name), ".txt")] = "//line " + name + ":1\n" + code
	}
	compile(t, "examples/agent", []map[string]string{files}) // that module has the model's SDK
}

func loads(t *testing.T, place, name, text string) {
	loader := config.Loader{Lookup: func(string) (string, bool) { return "value", true }}
	cfg, err := loader.Parse(name, []byte(text))
	if err != nil {
		t.Fatalf("%s: %v", place, err)
	}
	for _, warning := range cfg.Warnings {
		if !strings.Contains(fmt.Sprint(warning), "matches no file") { // the reader's own files are not here
			t.Errorf("%s: %v", place, warning)
		}
	}
	for _, server := range cfg.Servers {
		if server.Err != nil {
			t.Errorf("%s: %v", place, server.Err)
		}
	}
}

func TestConfigsInTheManualLoad(t *testing.T) {
	eachManual(t, func(t *testing.T, pages map[string]string) {
		for place, text := range blocks(t, pages, "yaml") {
			if strings.Contains(text, "mcp_servers:") {
				loads(t, place, "mcpkeep.yaml", text)
			}
		}
		for place, text := range blocks(t, pages, "json") {
			if strings.HasPrefix(text, `{"command":`) { // one entry, without the file around it
				text = `{"mcpServers": {"s": ` + text + `}}`
			}
			if strings.Contains(text, `"mcpServers"`) {
				loads(t, place, "mcp.json", text)
			}
		}
	})
}

func TestTracesInTheManualReplay(t *testing.T) {
	for place, text := range blocks(t, manual(t), "trace") {
		trace, err := conformance.Parse(strings.NewReader(text))
		if err == nil {
			err = conformance.Replay(trace, conformance.Reference())
		}
		if err != nil {
			t.Errorf("%s: %v", place, err)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for name, page := range pages {
		page = regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(page, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			heading := regexp.MustCompile(`(?mi)^#+ \W*` + strings.ReplaceAll(link[2], "-", `\W+`))
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(strings.ReplaceAll(pages[target], "'", "")) {
				t.Errorf("%s: the link %s leads nowhere", name, link[0])
			}
		}
	}
}

func joined(files map[string]string) string {
	return strings.Join(slices.Collect(maps.Values(files)), "\n")
}

func TestTheManualHasEveryCause(t *testing.T) {
	page := joined(read(t, "docs/reference/errors.md"))
	_, codes, _ := strings.Cut(joined(read(t, "internal/base/fault/fault.go")), "// Cause codes.")
	causes := regexp.MustCompile(`= "(\w+)"`).FindAllStringSubmatch(codes, -1)
	if len(causes) == 0 {
		t.Fatal("found no cause codes")
	}
	for _, cause := range causes {
		if !strings.Contains(page, "`"+cause[1]+"`") {
			t.Errorf("the cause %s is not listed", cause[1])
		}
	}
}

func TestTheManualNamesNoTest(t *testing.T) {
	for _, name := range regexp.MustCompile("`Test[A-Z]\\w+`").FindAllString(joined(manual(t)), -1) {
		t.Errorf("a user has no need of %s", name)
	}
}

func TestTheReadmeLeadsToEveryPage(t *testing.T) {
	readme := joined(read(t, "README.md"))
	for _, folder := range []string{"docs", "docs/guides", "docs/reference"} {
		for name := range read(t, folder+"/*.md") {
			if page := path.Join(folder, filepath.Base(name)); !strings.Contains(readme, "]("+page+")") {
				t.Errorf("README.md has no link to %s", page)
			}
		}
	}
}

func TestPagesThatTheCodeNamesExist(t *testing.T) {
	for name, code := range read(t, "*.go", "*/*.go", "*/*/*.go", "*/*/*/*.go") {
		for _, page := range regexp.MustCompile(`\bdocs/[\w/]+\.md\b`).FindAllString(code, -1) {
			if _, err := os.Stat(filepath.Join(root, page)); err != nil {
				t.Errorf("%s names %s: %v", name, page, err)
			}
		}
	}
}
