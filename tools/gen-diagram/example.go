package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const examplePage = "docs/guides/fsm.md"

// manualExample runs the program on the manual's page, which prints its picture. It fails unless the
// page also shows what the program reports.
func manualExample() (map[string]string, error) {
	saved, err := os.ReadFile(examplePage)
	if err != nil {
		return nil, err
	}
	page := strings.ReplaceAll(string(saved), "\r\n", "\n")
	program := regexp.MustCompile("(?ms)^```go\n(package main\n.*?)^```").FindStringSubmatch(page)
	if program == nil {
		return nil, fmt.Errorf("%s has no program", examplePage)
	}
	dir, err := os.MkdirTemp("", "gen-diagram")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, "main.go")
	if err := os.WriteFile(source, []byte(program[1]), 0o600); err != nil {
		return nil, err
	}

	var report strings.Builder
	cmd := exec.CommandContext(context.Background(), "go", "run", source)
	cmd.Stderr = &report
	dot, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("running the program in %s: %w\n%s", examplePage, err, &report)
	}
	if !strings.Contains(page, "```text\n"+report.String()+"```") {
		return nil, fmt.Errorf("%s does not show what its program reports:\n%s", examplePage, &report)
	}
	return map[string]string{folder + "microwave.dot": string(dot)}, nil
}
