package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

func (a *app) loginCommand() *cobra.Command {
	var noBrowser, device bool
	var headers []string
	cmd := &cobra.Command{
		Use:   "login {SERVER | URL}",
		Short: "Log in to a server that uses OAuth",
		Long: `Log in, and store the token in the state directory. The entry needs only a url. Programs that use the
same folder pick the token up within seconds, even if they have parked the server.
A URL needs no config, and is the login for "mcpkeep run URL".`,
		Example: "  mcpkeep login linear\n  mcpkeep login https://example.com/mcp\n  mcpkeep login linear --device\n" +
			"  mcpkeep login linear --no-browser --state-dir /var/lib/agent",
		Args: takes(1, 1), ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts := a.options()
			opts.DeviceLogin = a.showCode
			if !device {
				opts.Login = func(ctx context.Context, _, authURL string) (string, error) {
					return a.prompt(ctx, authURL, noBrowser)
				}
			}
			return a.changeLogin(cmd.Context(), args[0], headers, opts, mcpkeep.Login, "logged in to ")
		},
	}
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "print the URL, and accept the pasted redirect")
	cmd.Flags().BoolVar(&device, "device", false, "print a code to enter on another machine, if the issuer offers that")
	cmd.Flags().StringArrayVar(&headers, "header", nil,
		"with a URL, a header without which the server does not answer, as `'Name: value'`")
	cmd.MarkFlagsMutuallyExclusive("no-browser", "device")
	return cmd
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout {SERVER | URL}", Short: "Delete and revoke a server's stored tokens",
		Example: "  mcpkeep logout linear",
		Args:    takes(1, 1), ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changeLogin(cmd.Context(), args[0], nil, a.options(), mcpkeep.Logout, "logged out of ")
		},
	}
}

// configToLogIn returns the entry that "mcpkeep run" makes of a URL, or else the config's entry of that name.
func (a *app) configToLogIn(target string, headers []string) (_ *config.Config, name string, err error) {
	if target == "" {
		return nil, "", errors.New("give a server's name or a URL")
	}
	if isWebAddress(target) && a.configPath == "" {
		return a.configToRun("", []string{target}, headers)
	}
	return a.configToRun(target, nil, headers)
}

func (a *app) changeLogin(ctx context.Context, target string, headers []string, opts *mcpkeep.Options,
	change func(context.Context, *config.Config, string, *mcpkeep.Options) error, done string,
) error {
	cfg, server, err := a.configToLogIn(target, headers)
	if err != nil {
		return err
	}
	if opts.StateDir == "" {
		return errors.New("there is no folder to keep tokens in; give one with --state-dir")
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(warnings{to: a.errs})
	}
	err = change(ctx, cfg, server, opts)
	detail, _ := errors.AsType[*mcpkeep.Error](err)
	switch {
	case detail != nil && detail.Cause == fault.InvalidConfig:
		return err
	case err != nil:
		return failure{err}
	case a.json:
		return printJSON(a.out, map[string]string{"server": server, "state_dir": opts.StateDir}, "  ")
	}
	a.out.line(done + cell(redact.New(cfg.Servers[server].AllSecrets()...).Text(target)))
	return nil
}

func (a *app) showCode(_ context.Context, _ string, code mcpkeep.DeviceCode) error {
	a.errs.line("On any machine, open this address:\n\n  " + cell(cmp.Or(code.CompleteURL, code.URL)) + "\n")
	a.errs.line("and enter or confirm the code " + cell(code.Code) + ". Waiting…")
	return nil
}

func (a *app) prompt(ctx context.Context, authURL string, noBrowser bool) (string, error) {
	a.errs.line("Open this address in a browser:\n\n  " + cell(authURL) + "\n")
	if !noBrowser && openBrowser(ctx, authURL) == nil {
		a.errs.line("Waiting for the browser…")
		return "", nil
	}
	a.errs.line("If the browser is on another machine, it ends on a page that fails to load. " +
		"Paste that page's address here:")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); line != "" {
			return line, nil
		}
	}
	return "", nil // with no stdin, the callback may still come
}

// openBrowser passes the URL, which is known to be http or https, as one argument and to no shell.
func openBrowser(ctx context.Context, url string) error {
	command := []string{"xdg-open", url}
	browser := os.Getenv("BROWSER")
	switch {
	case browser != "":
		command = []string{browser, url}
	case runtime.GOOS == "darwin":
		command = []string{"open", url}
	case runtime.GOOS == "windows":
		command = []string{"rundll32", "url.dll,FileProtocolHandler", url}
	}
	return exec.CommandContext(context.WithoutCancel(ctx), command[0], command[1:]...).Start()
}
