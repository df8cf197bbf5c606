package treetest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../../.."
	module = "github.com/mcpkeep/mcpkeep"
)

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, &stderr)
	}
	return string(output)
}

// imports returns what each package imports, with ours named by their folders.
func imports(t *testing.T) map[string][]string {
	listed := goTool(t, "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	all := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer(module+"/", "./", module, ".").Replace(listed)) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

func TestImportsPointOneWay(t *testing.T) {
	// A package may import its own layer and those below it. A folder stands for all that is in it.
	layers := [][]string{
		{"./cmd", "./tools", "./interop", "./e2e"},
		{"./gateway", "./keeptest", "./debugpage", "./otelkeep", "./render", "./conformance", "./internal/testing"},
		{"."},
		{"./internal/server"},
		{"./transport"},
		{"./internal/protocol", "./internal/oauth"},
		{"./internal/catalog", "./internal/child"},
		{"./internal/machines"},
		{"./states", "./config"},
		{"./retry", "./fsm"},
		{"./internal/base"},
	}
	depth := func(name string) int {
		holds := func(folder string) bool {
			return name == folder || folder != "." && strings.HasPrefix(name, folder+"/")
		}
		i := slices.IndexFunc(layers, func(layer []string) bool { return slices.ContainsFunc(layer, holds) })
		if i < 0 {
			t.Errorf("%s is in no layer", name)
		}
		return i
	}
	for name, imported := range imports(t) {
		for _, other := range imported {
			if strings.HasPrefix(other, ".") && depth(other) < depth(name) {
				t.Errorf("%s imports %s, which is above it", name, other)
			}
		}
	}
}

func TestEachLibraryStaysInItsPackage(t *testing.T) {
	all := imports(t)
	for library, owner := range map[string]string{
		"github.com/looplab/fsm": "./fsm", "github.com/cenkalti/backoff/v4": "./retry", "github.com/sony/gobreaker/v2": "./retry",
		"gopkg.in/yaml.v3": "./config", "github.com/tailscale/hujson": "./config", "github.com/joho/godotenv": "./config",
		"github.com/spf13/cobra": "./cmd/mcpkeep", "go.opentelemetry.io/otel": "./otelkeep",
	} {
		for name, imported := range all {
			if slices.Contains(imported, library) != (name == owner) {
				t.Errorf("%s: only %s, and no other package, must import %s", name, owner, library)
			}
		}
	}
	if got := all["./states"]; !slices.Equal(got, []string{"./fsm"}) {
		t.Errorf("states imports %q, and must have no clock or I/O", got)
	}
	if slices.ContainsFunc(all["./fsm"], func(name string) bool { return strings.HasPrefix(name, ".") || strings.Contains(name, "go-sdk") }) {
		t.Errorf("fsm imports %q, and must know nothing of MCP", all["./fsm"])
	}
}

func TestTheGatewayNeedsOnlyThePublicAPI(t *testing.T) {
	imported := imports(t)["./gateway"]
	if !slices.Contains(imported, ".") {
		t.Fatalf("gateway imports %q, and not the supervisor", imported)
	}
	for _, name := range imported {
		if strings.HasPrefix(name, "./internal") {
			t.Errorf("gateway imports %s: add what it needs to the public API", name)
		}
	}
}

func TestOnlyTestsImportTheTestHelpers(t *testing.T) {
	isHelper := func(name string) bool { return strings.HasPrefix(name+"/", "./internal/testing/") }
	for name, imported := range imports(t) {
		if i := slices.IndexFunc(imported, isHelper); i >= 0 && !isHelper(name) {
			t.Errorf("%s imports %s outside its tests, and so would ship it", name, imported[i])
		}
	}
}

func TestAnImporterLinksAtMostTwentyModules(t *testing.T) {
	listed := goTool(t, "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".", "./config")
	if modules := slices.Compact(slices.Sorted(strings.FieldsSeq(listed))); len(modules) > 20 {
		t.Errorf("%d modules: %q", len(modules), modules)
	}
}
