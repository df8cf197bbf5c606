package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/render"
)

const maxArgumentBytes = 64 << 20

func (a *app) callCommand() *cobra.Command {
	var approve bool
	cmd := &cobra.Command{
		Use:   "call TOOL [JSON]",
		Short: "Call one tool",
		Long: `Call a tool by the name that "mcpkeep tools" or "mcpkeep serve" shows. Its arguments are a JSON
object, or - to read one from stdin. "mcpkeep tools --json" shows which arguments each tool takes.
Images and other binary content are saved in the state directory.`,
		Example: `  mcpkeep call mcp__everything__echo '{"message": "hi"}'
  mcpkeep call mcp__files__write_file - < arguments.json`,
		Args: takes(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			arguments, err := readArguments(args[1:])
			if err != nil {
				return err
			}
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			tool := fullName(cfg, args[0])
			return a.call(cmd.Context(), onlySuppliers(cfg, tool), tool, arguments, approve)
		},
	}
	cmd.Flags().BoolVar(&approve, "approve", false, "approve the call if the server is untrusted")
	return cmd
}

func readArguments(args []string) (json.RawMessage, error) {
	if len(args) == 0 {
		return nil, nil
	}
	text := []byte(args[0])
	if args[0] == "-" {
		var err error
		if text, err = textfile.Read(os.Stdin, maxArgumentBytes); err != nil {
			return nil, fmt.Errorf("the arguments on stdin: %w", err)
		}
	}
	err := json.Unmarshal(text, new(map[string]json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("the arguments are not valid JSON, at byte %d: %w", syntax.Offset, err)
	} else if err != nil {
		return nil, errors.New(`the arguments must be a JSON object, such as '{"path": "."}'`)
	}
	return text, nil
}

// fullName puts back the prefix that serve leaves out, unless the name could be a server's as it stands.
func fullName(cfg *config.Config, tool string) string {
	for _, name := range []string{tool, catalog.NamePrefix + tool} {
		for server := range cfg.Servers {
			if couldSupply(server, name) {
				return name
			}
		}
	}
	return tool
}

func couldSupply(server, tool string) bool {
	return catalog.CouldSupply(server, tool) || catalog.CouldSupplyShortened(server, tool)
}

// lengthen returns the supervisor's name for a tool whose name serve has shortened, and any other name as it is.
func lengthen(ctx context.Context, sup *mcpkeep.Supervisor, tool string) string {
	if !catalog.LooksShortened(tool) {
		return tool
	}
	_ = sup.WaitReady(ctx) // the call says what is wrong
	short := strings.TrimPrefix(tool, catalog.NamePrefix)
	for _, t := range sup.Tools() {
		if catalog.Shorten(strings.TrimPrefix(t.Name, catalog.NamePrefix), len(short)) == short {
			return t.Name
		}
	}
	return tool
}

// onlySuppliers disables the servers that cannot have the tool. They stay, since names depend on them.
func onlySuppliers(cfg *config.Config, tool string) *config.Config {
	for name, server := range cfg.Servers {
		if !couldSupply(name, tool) {
			cfg.Servers[name] = config.Server{Disabled: true}
		} else if server.Retry.FirstRetries == nil {
			server.Retry.FirstRetries = new(1) // somebody is waiting
			cfg.Servers[name] = server
		}
	}
	return cfg
}

func (a *app) call(ctx context.Context, cfg *config.Config, tool string, args json.RawMessage, approve bool) error {
	opts := a.options()
	opts.Approve = func(context.Context, mcpkeep.Approval) error {
		if !approve {
			return errors.New("the server is untrusted; pass --approve to make this call")
		}
		return nil
	}
	return supervise(ctx, cfg, opts, func(sup *mcpkeep.Supervisor) error {
		result, err := sup.Call(ctx, lengthen(ctx, sup, tool), args, mcpkeep.WithProgress(a.showProgress))
		if detail, ok := errors.AsType[*mcpkeep.Error](err); ok {
			return a.callFailed(detail)
		}
		if a.json {
			err = printJSON(a.out, result, "  ")
		} else {
			a.printResult(result, opts.StateDir)
		}
		if result.IsError {
			return failure{}
		}
		return err
	})
}

func (a *app) showProgress(p *mcp.ProgressNotificationParams) {
	amount := fmt.Sprint(p.Progress)
	if p.Total > 0 {
		amount += fmt.Sprint(" of ", p.Total)
	}
	a.errs.line(a.errs.paint(dim, strings.TrimSpace("progress: "+amount+" "+cell(p.Message))))
}

func (a *app) printResult(result *mcp.CallToolResult, stateDir string) {
	renderer := render.Renderer{MaxCharacters: math.MaxInt}
	if stateDir != "" {
		renderer.Dir = filepath.Join(stateDir, "attachments")
	}
	text, _ := renderer.Text(result, nil)
	if a.out.terminal { // a pipe gets the text as it is
		text = redact.Printable(text)
	}
	a.out.line(strings.TrimSuffix(text, "\n"))
}

func (a *app) callFailed(err *mcpkeep.Error) error {
	if a.json {
		outcome := mcpkeep.OutcomeOf(jsonrpc.CallTool, nil, err)
		report := map[string]string{"error": err.Error(), "cause": err.Cause, "outcome": string(outcome)}
		if err := printJSON(a.out, report, "  "); err != nil {
			return err
		}
	}
	a.reportErrors(err)
	if advice := a.callAdvice(err); advice != "" {
		a.errs.line(block(advice))
	}
	return failure{}
}
