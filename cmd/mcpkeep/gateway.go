package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/control"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/dial"
)

// gatewayFlags are those that run and serve share.
type gatewayFlags struct {
	httpAddr, debugAddr string
	noAuth, lazy        bool
	logContents         bool
	hosts, origins      []string
	instance            string
	startWait           time.Duration
	maxNameLength       int
	// isUnnamed is set if the name of the one server is made up.
	isUnnamed bool
}

func (f *gatewayFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.lazy, "lazy", false, "answer from a record of each server, and start one only when it is called")
	flags.StringVar(&f.httpAddr, "http", "",
		"serve Streamable HTTP at /mcp on this `address`, and not stdio; a bare port is on loopback")
	flags.BoolVar(&f.noAuth, "no-auth", false, "with --http on loopback, ask for no token")
	flags.StringSliceVar(&f.hosts, "allow-host", nil, "with --http, another `name` that clients may reach it by")
	flags.StringSliceVar(&f.origins, "allow-origin", nil, "with --http, the `origin` of a web page that may call it")
	flags.StringVar(&f.instance, "instance", "",
		"with --http, whom one running copy of a server serves, unless its entry says: `conversation` (the default) or shared")
	_ = cmd.RegisterFlagCompletionFunc("instance", // the flag exists
		cobra.FixedCompletions([]string{string(config.PerConversation), string(config.Shared)}, cobra.ShellCompDirectiveNoFileComp))
	flags.BoolVar(&f.logContents, "log-contents", false,
		"keep the first 4 KiB of each call's arguments and result, for mcpkeep calls")
	debugFlag(cmd, &f.debugAddr)
}

// applyTo returns the config with what the flags say of every entry.
func (f *gatewayFlags) applyTo(cfg *config.Config) *config.Config {
	changed := *cfg
	changed.Servers = map[string]config.Server{}
	for name, entry := range cfg.Servers {
		entry.Lazy = entry.Lazy || f.lazy
		changed.Servers[name] = entry
	}
	return &changed
}

func (a *app) serveCommand() *cobra.Command {
	var flags gatewayFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Offer all the config's servers as one MCP server",
		Long: `Offer all the config's servers as one MCP server, whose tools are named SERVER__TOOL.
Edits to the config file are applied as they are saved.`,
		Example: `  mcpkeep serve -c ~/mcpkeep.yaml
  mcpkeep serve --http 8080`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			return a.runGateway(cmd.Context(), cfg, "", flags)
		},
	}
	flags.addTo(cmd)
	cmd.Flags().IntVar(&flags.maxNameLength, "max-name-length", 0,
		"the most `characters` in a tool's name, before the client adds its prefix (default 50)")
	cmd.Flags().DurationVar(&flags.startWait, "start-wait", 0,
		"how `long` servers that are still starting may hold up the tools of those that are ready")
	return cmd
}

func (a *app) runCommand() *cobra.Command {
	var flags gatewayFlags
	var server, label string
	var headers, watch []string
	cmd := &cobra.Command{
		Use:   "run [flags] {-- COMMAND... | URL | --server NAME}",
		Short: "Stand in for one MCP server, and keep it working",
		Long: `Stand in for one MCP server, under its own names, and keep it working.
In a client's config, put "mcpkeep run --" in front of the server's command.`,
		Example: `  mcpkeep run -- npx -y @modelcontextprotocol/server-filesystem .
  mcpkeep run https://example.com/mcp
  mcpkeep run -c mcpkeep.yaml --server files --http 8080`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if (server == "") == (len(args) == 0) {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			cfg, name, err := a.configToRun(server, args, headers)
			if err != nil {
				return err
			}
			if label != "" && (server != "" || cfg.Servers[name].URL != "") { // a URL's login is kept under its usual name
				return errors.New("--name goes only with a command")
			}
			if flags.isUnnamed = label == "" && server == ""; label != "" {
				cfg.Servers, name = map[string]config.Server{label: cfg.Servers[name]}, label
			}
			if err := a.addWatch(cfg, name, watch, cmd.ArgsLenAtDash()); err != nil {
				return err
			}
			entry := cfg.Servers[name]
			if entry.Disabled {
				return fmt.Errorf("the server %q is disabled in %s", name, cfg.Path)
			}
			if err := entry.Validate(); err != nil {
				return err
			}
			return a.runGateway(cmd.Context(), cfg, name, flags)
		},
	}
	flags.addTo(cmd)
	cmd.Flags().StringVar(&server, "server", "", "the `name` of the config's entry to run")
	cmd.Flags().StringVar(&label, "name", "", "the `name` of a command, for errors and its log")
	cmd.Flags().StringArrayVar(&watch, "watch", nil,
		"restart the command when files change that match this `pattern`, such as 'src/**/*.py'")
	cmd.Flags().StringArrayVar(&headers, "header", nil,
		"with a URL, a header to send, as `'Name: value'`; ${VAR} is expanded")
	_ = cmd.RegisterFlagCompletionFunc("server", a.completeServers) // the flag exists
	return cmd
}

// configToRun returns a config, and the name of the entry in it that run's arguments mean.
func (a *app) configToRun(server string, args, headers []string) (_ *config.Config, name string, err error) {
	isURL := len(args) > 0 && isWebAddress(args[0])
	var entry config.Server
	switch {
	case len(headers) > 0 && !isURL:
		return nil, "", errors.New("--header goes only with a URL")
	case server != "":
		cfg, err := a.loadConfig(server)
		return cfg, server, err
	case a.configPath != "":
		return nil, "", errors.New("--config goes with --server NAME, and not with a command or a URL")
	case isURL && len(args) > 1:
		return nil, "", errors.New("nothing may follow the URL")
	case isURL:
		name = dial.URLEntry
		entry, err = remoteEntry(args[0], headers)
	default:
		name, entry = nameOfCommand(args), commandEntry(args)
	}
	return &config.Config{Servers: map[string]config.Server{name: entry}}, name, err
}

func isWebAddress(word string) bool {
	return strings.HasPrefix(word, "http://") || strings.HasPrefix(word, "https://")
}

// callsAtOnce is as many as the gateway lets one client have under way.
const callsAtOnce = 1024

func remoteEntry(url string, headers []string) (config.Server, error) {
	entry := config.Server{URL: url, Headers: map[string]string{}, MaxConcurrentCalls: callsAtOnce}
	for _, header := range headers {
		name, value, found := strings.Cut(header, ":")
		if !found {
			return entry, errors.New("--header must have the form 'Name: value'")
		}
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		var unset error
		entry.Headers[name] = variable.ReplaceAllStringFunc(value, func(use string) string {
			variableName := strings.Trim(use, "${}")
			text, isSet := os.LookupEnv(variableName)
			if !isSet {
				unset = fmt.Errorf("--header %s: the variable %s is not set", cell(name), variableName)
			}
			entry.Secrets = append(entry.Secrets, text)
			return text
		})
		if unset != nil {
			return entry, unset
		}
	}
	return entry, nil
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

// commandEntry runs a command as its client would have: with the client's environment, and with as many
// calls at once as the client makes.
func commandEntry(args []string) config.Server {
	env := map[string]string{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if name != "" && name != tokenVariable { // Windows has variables with no name
			env[name] = value
		}
	}
	return config.Server{
		Command: args[0], Args: args[1:], Env: env, ParallelCalls: true, MaxConcurrentCalls: callsAtOnce,
	}
}

// nameOfCommand keeps apart the logs of servers that one launcher, such as npx, starts.
func nameOfCommand(args []string) string {
	digest := sha256.Sum256([]byte(strings.Join(args, "\x00")))
	return fmt.Sprintf("%s-%x", cmp.Or(strings.TrimSuffix(filepath.Base(args[0]), ".exe"), "server"), digest[:3])
}

// runGateway serves until the client leaves, or until Ctrl-C. It writes nothing but the protocol to stdout.
func (a *app) runGateway(ctx context.Context, cfg *config.Config, server string, flags gatewayFlags) (err error) {
	if flags.httpAddr == "" && (flags.noAuth || flags.hosts != nil || flags.origins != nil || flags.instance != "") {
		return errors.New("--no-auth, --allow-host, --allow-origin and --instance go only with --http")
	}
	// A client that has closed its pipes is then an error, and the servers are still stopped in good order.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stderr, restoreStderr, err := a.shareStderr(server == "")
	if err != nil {
		return failure{err}
	}
	defer restoreStderr()
	opts := &gateway.Options{
		Server: server, Unnamed: flags.isUnnamed, MaxNameLength: flags.maxNameLength, AllowOrigins: flags.origins,
		StartWait: flags.startWait, Instance: config.Instance(flags.instance), Supervisor: *a.options(),
	}
	opts.Supervisor.OnTransition, opts.Supervisor.Stderr = a.reportTrouble, stderr.ofChild
	if opts.Supervisor.Logger == nil {
		opts.Supervisor.Logger = slog.New(warnings{to: a.errs})
	}
	own := control.Options{Name: "serve", Contents: flags.logContents}
	if server != "" {
		own.Name = "run " + server
	}
	m, err := a.newMonitor(ctx, flags.debugAddr, &opts.Supervisor, own)
	if err != nil {
		return err
	}
	defer m.close(ctx)
	g, err := gateway.New(flags.applyTo(a.withoutItself(cfg)), opts)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer func() {
		cancel()
		closeErr := g.Close(context.WithoutCancel(ctx))
		watching.Wait()
		if err == nil && closeErr != nil {
			err = failure{closeErr}
		}
	}()
	m.show(ctx, g.Supervisor)
	watching.Go(func() { releaseMemoryWhenIdle(ctx) })
	a.reportRejected(cfg)
	if cfg.Path != "" {
		apply := func(next *config.Config) error {
			a.reportRejected(next)
			return g.Apply(ctx, flags.applyTo(a.withoutItself(next)))
		}
		watching.Go(func() { a.followFile(ctx, cfg, m, apply) })
	}
	if flags.httpAddr != "" {
		return a.serveGatewayHTTP(ctx, g, flags)
	}
	in, out, restore := protocolStreams()
	defer restore()
	if err := g.ServeStdio(ctx, in, out); err != nil {
		return failure{err}
	}
	return nil
}

func (a *app) reportRejected(cfg *config.Config) {
	for _, name := range serverNames(cfg) {
		if entry := cfg.Servers[name]; entry.Err != nil && !entry.Disabled {
			a.reportErrors(entry.Err)
		}
	}
}

// reportTrouble writes to stderr, which clients keep as the server's log.
func (a *app) reportTrouble(t mcpkeep.Transition) {
	a.reportChangedFiles(t)
	if t.Error != "" && t.From != t.To {
		label := mcpkeep.Status{Server: t.Server, Instance: t.Instance}.Label()
		message, _ := fault.CutStderr(t.Error) // that has been passed on already
		a.errs.line(fmt.Sprintf("mcpkeep: %s is %s: %s", cell(label), t.To, block(message)))
	}
}
