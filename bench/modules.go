package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

func countModules(ctx context.Context, _ settings) error {
	const own, limit = "github.com/mcpkeep/mcpkeep", 20
	listed, err := exec.CommandContext(ctx, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", own, own+"/config").
		Output()
	if err != nil {
		return err
	}
	modules := slices.Compact(slices.Sorted(strings.FieldsSeq(string(listed))))
	fmt.Printf("A program that imports `mcpkeep` and `config` links %d modules, mcpkeep included (target %d, %s):\n%s\n",
		len(modules), limit, verdict(len(modules) <= limit), strings.Join(modules, ", "))
	return nil
}
