// Command gen-diagram draws every machine into docs/diagrams, and gives the debug page its copy of the
// lifecycle. It also writes the config schema. Run it from the repository's root. SVG needs Graphviz's dot.
package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

const folder = "docs/diagrams/"

// texts returns the outputs that need no Graphviz, by path.
func texts() (map[string]string, error) {
	all := map[string]string{
		"docs/config.schema.json": string(config.Schema()),
		folder + "machines.dot":   relations,
	}
	for _, generate := range generators() {
		files, err := generate()
		if err != nil {
			return nil, err
		}
		maps.Copy(all, files)
	}
	return all, nil
}

// drawings maps the path of each SVG to the DOT that it is drawn from.
func drawings(texts map[string]string) map[string]string {
	all := map[string]string{"debugpage/assets/lifecycle.svg": texts[folder+"overview.dot"]}
	for path, text := range texts {
		if name, isDOT := strings.CutSuffix(path, ".dot"); isDOT {
			all[name+".svg"] = text
		}
	}
	return all
}

// stamp ties an SVG to its source, since its bytes differ between versions of Graphviz.
func stamp(dot string) string { return "<!-- drawn from " + statefile.Digest(dot) + " -->\n" }

func run() error {
	outputs, err := texts()
	if err != nil {
		return err
	}
	for path, source := range drawings(outputs) {
		dot := exec.CommandContext(context.Background(), "dot", "-Tsvg")
		dot.Stdin, dot.Stderr = strings.NewReader(source), os.Stderr
		svg, err := dot.Output()
		if err != nil {
			return fmt.Errorf("running Graphviz's dot for %s: %w", path, err)
		}
		outputs[path] = string(svg) + stamp(source)
	}
	for path, text := range outputs {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gen-diagram:", err)
		os.Exit(1)
	}
}
