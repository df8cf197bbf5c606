package treetest

import (
	"os/exec"
	"path"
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
	// A package may import only those in the layers below its own. "/*" stands for the packages within a folder.
	layers := []string{
		"cmd/mcpkeep tools/gen-diagram interop interop/specclient e2e",
		"gateway control",
		"internal/control/fleet",
		"gateway/internal/fit",
		"keeptest debugpage otelkeep render toolsearch internal/control/* internal/testing/*",
		".",
		"internal/wrap internal/server",
		"internal/advice internal/dial internal/sdkbridge conformance",
		"internal/client internal/oauth internal/catalog",
		"transport internal/client/* internal/catalog/pins",
		"internal/jsonrpc internal/catalog/* internal/child/* internal/lifecycle config",
		"states states/*",
		"states/internal/*",
		"internal/tracetest",
		"fsm/check",
		"fsm retry",
		"internal/base/filewatch internal/base/httpnet internal/base/pump",
		"internal/base/statefile internal/base/guard internal/base/redact internal/base/testhook",
		"internal/base/*",
	}
	depth := func(name string) int {
		name = path.Clean(name)
		for _, pattern := range []string{name, path.Dir(name) + "/*"} {
			holds := func(layer string) bool { return slices.Contains(strings.Fields(layer), pattern) }
			if i := slices.IndexFunc(layers, holds); i >= 0 {
				return i
			}
		}
		t.Errorf("%s is in no layer", name)
		return -1
	}
	for name, imported := range imports(t) {
		own := depth(name)
		for _, other := range imported {
			if strings.HasPrefix(other, ".") && depth(other) <= own {
				t.Errorf("%s imports %s, which is not below it", name, other)
			}
		}
	}
}

func TestEachLibraryStaysInItsPackage(t *testing.T) {
	all := imports(t)
	for library, owner := range map[string]string{
		"github.com/looplab/fsm": "./fsm", "github.com/cenkalti/backoff/v4": "./retry", "github.com/sony/gobreaker/v2": "./retry",
		"gopkg.in/yaml.v3": "./config ./internal/wrap", "github.com/tailscale/hujson": "./config ./internal/wrap",
		"github.com/joho/godotenv": "./config",
		"github.com/spf13/cobra":   "./cmd/mcpkeep", "go.opentelemetry.io/otel": "./otelkeep",
	} {
		for name, imported := range all {
			if slices.Contains(imported, library) != slices.Contains(strings.Fields(owner), name) {
				t.Errorf("%s: only %s, and no other package, must import %s", name, owner, library)
			}
		}
	}
	for name, imported := range all {
		isTable := strings.HasPrefix(name, "./states") && name != "./states/internal/tabletest"
		isForeign := func(other string) bool { return other != "./fsm" && other != "./states/internal/table" }
		if isTable && slices.ContainsFunc(imported, isForeign) {
			t.Errorf("%s imports %q, and must have no clock or I/O", name, imported)
		}
		if name != "." && slices.Contains(imported, "./internal/server") {
			t.Errorf("%s imports internal/server, and so can make a request that no interceptor sees", name)
		}
	}
	if slices.ContainsFunc(all["./fsm"], func(name string) bool { return strings.HasPrefix(name, ".") || strings.Contains(name, "go-sdk") }) {
		t.Errorf("fsm imports %q, and must know nothing of MCP", all["./fsm"])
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
