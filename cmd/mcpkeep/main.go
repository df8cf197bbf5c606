// Command mcpkeep keeps MCP servers working for any client. It runs them behind a gateway (run, serve, wrap), looks into
// the gateways that are running (status, restart, logs, calls), and lists, calls and diagnoses the servers of a config.
//
// Each command has a file, and is a method of app. Everything that a command prints goes through a console, which any
// goroutine may write to.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/version"
)

const (
	exitFailed      = 1 // a server or a call failed
	exitUsage       = 2 // bad usage, or an unusable config
	exitNotFound    = 3 // nothing that is running, or has run, fits
	exitInterrupted = 130
)

// A failure ends the program with exitFailed. Any other error is bad usage.
// With no Err, all has been said already.
type failure struct{ Err error }

func (f failure) Error() string { return fmt.Sprint(f.Err) }

func main() {
	if isDemoServer() {
		os.Exit(runDemoServer())
	}
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills us, and the watchdogs see to the children
	err := newRootCommand(newApp()).ExecuteContext(ctx)
	failed, isFailure := errors.AsType[failure](err)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return exitInterrupted
	case !isFailure || failed.Err != nil:
		fmt.Fprintln(os.Stderr, "mcpkeep:", redact.Printable(err.Error()))
	}
	if _, isNotFound := errors.AsType[notFound](err); isNotFound {
		return exitNotFound
	}
	if isFailure {
		return exitFailed
	}
	return exitUsage
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "mcpkeep",
		Short: "Keep MCP servers working",
		Long: `mcpkeep keeps MCP servers working: it restarts those that die or hang, for any MCP client.
It also lists, calls and diagnoses the servers of a config file, its own or another client's.

Exit status: 0 success, 1 a server or a call failed, 2 bad usage or an unusable config,
3 no running gateway or log fits.`,
		Example: `  mcpkeep demo
  mcpkeep wrap .mcp.json
  mcpkeep status
  mcpkeep doctor -c .vscode/mcp.json
  mcpkeep call mcp__files__list_directory '{"path": "."}'`,
		Version: version.Get(), SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configPath, "config", "c", "",
		"config `file` (default: $MCPKEEP_CONFIG, or the first of\n"+strings.Join(usualFiles, ", ")+")")
	flags.StringVar(&a.dialect, "dialect", "",
		"whose `format` the file has, such as native, claude, vscode or codex (default: detected)")
	flags.StringToStringVar(&a.inputs, "input", nil, "a value for VS Code's ${input:id}, as `id=value`")
	flags.Lookup("input").DefValue = "" // or the help would show "[]"
	flags.StringVar(&a.stateDir, "state-dir", "",
		"`folder` for tokens, pins, tool caches and logs\n"+
			"(default: $MCPKEEP_STATE_DIR, or on Linux ~/.local/state/mcpkeep)")
	flags.StringVar(&a.profile, "profile", "", "the profile's `name`, for identity headers and separate logins")
	flags.BoolVar(&a.json, "json", false, "print results as JSON")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log every step to stderr")
	root.AddCommand(
		a.acceptCommand(),
		a.callCommand(),
		a.callsCommand(),
		a.configCommand(),
		a.demoCommand(),
		a.doctorCommand(),
		a.loginCommand(),
		a.logoutCommand(),
		a.logsCommand(),
		a.replayCommand(),
		a.restartCommand(),
		a.runCommand(),
		a.serveCommand(),
		a.statusCommand(),
		a.toolsCommand(),
		a.unwrapCommand(),
		a.watchCommand(),
		a.wrapCommand(),
	)
	addBuiltIns(root)
	return root
}
