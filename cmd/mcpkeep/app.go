package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/control"
)

// app holds the flags that all commands share.
type app struct {
	configPath, dialect, stateDir, profile string
	inputs                                 map[string]string
	json, verbose                          bool
	out, errs                              *console
}

func newApp() *app { return &app{out: newConsole(os.Stdout), errs: newConsole(os.Stderr)} }

func (a *app) findConfig() (string, error) {
	if path := cmp.Or(a.configPath, os.Getenv("MCPKEEP_CONFIG")); path != "" {
		return path, nil
	}
	for _, path := range usualFiles {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", noConfig()
}

func (a *app) readConfig() (*config.Config, error) {
	path, err := a.findConfig()
	if err != nil {
		return nil, err
	}
	return config.Loader{Dialect: config.Dialect(a.dialect), Input: func(id string) (string, error) {
		if value, given := a.inputs[id]; given {
			return value, nil
		}
		return "", errors.New("give it with --input")
	}}.Load(path)
}

// loadConfig also prints the warnings, and keeps only the named servers, if any are named.
func (a *app) loadConfig(only ...string) (*config.Config, error) {
	cfg, err := a.readConfig()
	if err != nil {
		return nil, err
	}
	a.warnAbout(cfg)
	for _, name := range only {
		if _, known := cfg.Servers[name]; !known {
			others := cmp.Or(strings.Join(serverNames(cfg), ", "), "none")
			return nil, fmt.Errorf("%s has no server %q; it has: %s", cfg.Path, name, others)
		}
	}
	if len(only) > 0 {
		maps.DeleteFunc(cfg.Servers, func(name string, _ config.Server) bool { return !slices.Contains(only, name) })
	}
	return cfg, nil
}

func (a *app) warnAbout(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		a.errs.warn(block(warning.Error()))
	}
}

func serverNames(cfg *config.Config) []string { return slices.Sorted(maps.Keys(cfg.Servers)) }

func (a *app) completeServers(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	cfg, err := a.readConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return serverNames(cfg), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) options() *mcpkeep.Options {
	opts := &mcpkeep.Options{StateDir: cmp.Or(a.stateDir, control.DefaultStateDir()), Profile: a.profile}
	if a.verbose {
		opts.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return opts
}

// detail prints facts about the line above.
func (a *app) detail(label string, texts ...string) {
	for _, text := range texts {
		if text != "" {
			a.out.line(fmt.Sprintf("      %s %s", a.out.paint(dim, label+":"), block(text)))
		}
	}
}

// supervise runs use with a supervisor, and closes it even after Ctrl-C.
func supervise(
	ctx context.Context, cfg *config.Config, opts *mcpkeep.Options, use func(*mcpkeep.Supervisor) error,
) error {
	sup, err := mcpkeep.New(cfg, opts)
	if err != nil {
		return err
	}
	err = use(sup)
	closeErr := sup.Close(context.WithoutCancel(ctx))
	if err == nil && closeErr != nil {
		return failure{closeErr}
	}
	return err
}
