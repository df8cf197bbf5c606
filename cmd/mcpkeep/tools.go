package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

func (a *app) toolsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "tools [SERVER...]",
		Short: "List the servers' tools",
		Long: `Dial each server once and list its tools, with about how many tokens each costs a model. A server that
fails is reported, and the others are still listed. --json adds the whole description and the schema of the arguments.`,
		Example: `  mcpkeep tools
  mcpkeep tools github --json`,
		ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, err := a.loadConfig(names...)
			if err != nil {
				return err
			}
			tools, statuses, probeErr := mcpkeep.Probe(cmd.Context(), unwrapped(cfg), a.options())
			if cmd.Context().Err() != nil {
				return probeErr
			}
			if a.json {
				err = printJSON(a.out, withSizes(tools), "  ")
			} else {
				a.printTools(withSizes(tools))
			}
			a.reportDoubts(tools, statuses)
			if probeErr != nil {
				a.reportErrors(probeErr)
				return failure{}
			}
			if len(tools) == 0 {
				a.errs.line("no tools: " + whyNoTools(statuses))
			}
			return err
		},
	}
}

func whyNoTools(statuses []mcpkeep.Status) string {
	isEnabled := func(status mcpkeep.Status) bool { return status.Cause != fault.Disabled }
	switch {
	case len(statuses) == 0:
		return "the config has no servers"
	case !slices.ContainsFunc(statuses, isEnabled):
		return "only disabled servers were asked for"
	}
	return "the servers have none, or their entries leave them all out"
}

// A sizedTool's sizes are those of what a provider is sent: its name, description and input schema, as compact JSON.
type sizedTool struct {
	mcpkeep.Tool
	Bytes  int `json:"bytes"`
	Tokens int `json:"estimated_tokens"`
}

func withSizes(tools []mcpkeep.Tool) []sizedTool {
	sized := make([]sizedTool, len(tools))
	for i, tool := range tools {
		var sent bytes.Buffer
		encoder := json.NewEncoder(&sent)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(struct { // a listed tool's schema is valid JSON
			Name        string          `json:"name"`
			Description string          `json:"description"`
			InputSchema json.RawMessage `json:"input_schema"`
		}{tool.Name, tool.Description, tool.InputSchema})
		const bytesPerToken = 4
		size := sent.Len() - len("\n")
		sized[i] = sizedTool{Tool: tool, Bytes: size, Tokens: (size + bytesPerToken - 1) / bytesPerToken}
	}
	return sized
}

// printTools gives each tool a line, and then each server a line with its sums.
func (a *app) printTools(tools []sizedTool) {
	nameWidth, most := 0, 0
	byServer := map[string][]sizedTool{}
	for _, tool := range tools {
		nameWidth, most = max(nameWidth, len(tool.Name)), max(most, tool.Tokens)
		byServer[tool.Server] = append(byServer[tool.Server], tool)
	}
	for _, tool := range tools {
		const shown = 70
		size := fmt.Sprintf("%*s tokens", len(fmt.Sprint("~", most)), fmt.Sprint("~", tool.Tokens))
		description := a.out.paint(dim, redact.Clip(cell(tool.Description), shown))
		a.out.line(strings.TrimSpace(fmt.Sprintf("%-*s  %s  %s", nameWidth, tool.Name, size, description)))
	}
	if len(tools) > 0 {
		a.out.line("")
	}
	for _, server := range slices.Sorted(maps.Keys(byServer)) {
		a.out.line(cell(server) + ": " + sumOf(byServer[server]))
	}
	if len(byServer) > 1 {
		a.out.line("in all: " + sumOf(tools))
	}
}

func sumOf(tools []sizedTool) string {
	size, tokens := 0, 0
	for _, tool := range tools {
		size, tokens = size+tool.Bytes, tokens+tool.Tokens
	}
	return fmt.Sprintf("%s, %d bytes, ~%d tokens", counted(len(tools), "tool"), size, tokens)
}

func (a *app) reportDoubts(tools []mcpkeep.Tool, statuses []mcpkeep.Status) {
	for _, status := range statuses {
		for _, reason := range status.Dropped {
			a.errs.warn(fmt.Sprintf("server %q: dropped %s", status.Server, cell(reason)))
		}
		if len(status.Withheld) > 0 {
			a.errs.warn(fmt.Sprintf("server %q: withheld %s. %s", status.Server,
				cell(strings.Join(status.Withheld, ", ")), block(a.withheldAdvice(status.Server))))
		}
		a.reportWarnings(status)
	}
	for _, tool := range tools {
		for _, finding := range tool.Findings {
			a.errs.warn(tool.Name + ": " + finding)
		}
	}
}

func (a *app) reportWarnings(status mcpkeep.Status) {
	for _, text := range status.Warnings {
		a.errs.warn(fmt.Sprintf("server %q: %s", status.Server, cell(text)))
	}
}

// reportErrors prints each of some joined errors as one message.
func (a *app) reportErrors(err error) {
	joined, isJoined := err.(interface{ Unwrap() []error })
	own, isOurs := err.(*mcpkeep.Error) //nolint:errorlint // only the outermost counts
	switch {
	case isOurs && namesItsPlace(own):
		err = own.Err
	case isJoined && !isOurs:
		for _, each := range joined.Unwrap() {
			a.reportErrors(each)
		}
		return
	}
	a.errs.fail(block(strings.TrimPrefix(err.Error(), "mcpkeep: ")))
}

// namesItsPlace reports whether an error's cause gives the file, the line and the server by itself.
func namesItsPlace(err *mcpkeep.Error) bool {
	isInFile := errors.As(err.Err, new(config.Problem))
	return isInFile && strings.Contains(err.Err.Error(), fmt.Sprintf("server %q", err.Server))
}
