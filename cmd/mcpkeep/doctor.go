package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

type diagnosis struct {
	mcpkeep.Status
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
	Fix     string  `json:"fix,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "doctor [SERVER...]",
		Short:             "Say why a server does not work",
		Long:              "Dial each server once, in parallel, and report the step that failed, why, and what to try.",
		Example:           "  mcpkeep doctor\n  mcpkeep doctor -c ~/.cursor/mcp.json github",
		ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, err := a.loadConfig(names...)
			if err != nil {
				return err
			}
			return a.doctor(cmd.Context(), cfg)
		},
	}
}

func (a *app) doctor(ctx context.Context, cfg *config.Config) error {
	opts, start, took := a.options(), time.Now(), map[string]time.Duration{}
	opts.OnTransition = func(t mcpkeep.Transition) {
		if _, settled := took[t.Server]; t.To == states.Connecting {
			a.errs.line(a.errs.paint(dim, cell(t.Server)+": dialling"))
		} else if !settled && t.From == states.Connecting {
			took[t.Server] = t.At.Sub(start).Round(time.Millisecond)
			a.errs.line(a.errs.paint(dim, fmt.Sprintf("%s: %s after %s", cell(t.Server), cmp.Or(t.Cause, "connected"), took[t.Server])))
		}
	}
	_, statuses, _ := mcpkeep.Probe(ctx, cfg, opts) // the statuses hold its errors
	if err := ctx.Err(); err != nil {
		return err
	}
	var result error
	diagnoses := make([]diagnosis, len(statuses))
	for i, status := range statuses {
		d := diagnosis{Status: status, OK: status.Error == "", Seconds: took[status.Server].Seconds()}
		if !d.OK {
			d.Fix, result = suggestFix(status, cfg.Servers[status.Server]), failure{}
		}
		if diagnoses[i] = d; !a.json {
			a.printDiagnosis(d)
		}
	}
	if a.json {
		return cmp.Or(printJSON(a.out, diagnoses, "  "), result)
	} else if len(statuses) == 0 {
		a.errs.line(cell(cfg.Path) + " has no servers")
	}
	return result
}

func (a *app) printDiagnosis(d diagnosis) {
	name := a.out.paint(bold, cell(d.Server))
	detail := func(label, text string) {
		if text != "" {
			a.out.line(fmt.Sprintf("      %s %s", a.out.paint(dim, label+":"), block(text)))
		}
	}
	switch {
	case d.Cause == fault.Disabled:
		a.out.line(a.out.paint(dim, "off   ") + name + ": disabled")
	case d.OK:
		a.out.line(fmt.Sprintf("%s%s: %d tools, %d dropped; %s, protocol %s; %.2fs",
			a.out.paint(green, "ok    "), name, d.Tools, len(d.Dropped), d.Transport, cell(d.Protocol), d.Seconds))
	default:
		a.out.line(fmt.Sprintf("%s%s: failed at %s (%s); %.2fs", a.out.paint(red, "FAIL  "), name, cmp.Or(d.Step, "serving"), d.Cause, d.Seconds))
		message, _, _ := strings.Cut(d.Error, "; stderr: ")
		if detail("error", message); d.ExitCode != nil {
			detail("exit code", fmt.Sprint(*d.ExitCode))
		}
		detail("stderr", d.Stderr)
		detail("fix", d.Fix)
	}
	for _, reason := range d.Dropped {
		detail("dropped", reason)
	}
	for _, warning := range d.Warnings {
		detail("warning", warning)
	}
	if d.SkippedLines > 0 {
		detail("note", fmt.Sprintf("lines of output that were not JSON-RPC, and were skipped: %d", d.SkippedLines))
	}
}

func suggestFix(status mcpkeep.Status, server config.Server) string {
	switch status.Cause {
	case fault.InvalidConfig:
		return "Correct the entry at that line. For a variable, export it, or give a default as in ${NAME:-value}."
	case fault.CommandMissing:
		return "Install the program, give its full path in command, or set PATH in env."
	case fault.CwdMissing:
		return "Create the folder, or correct cwd."
	case fault.Malware:
		return "Remove the entry, and check the package's name for a typo."
	case fault.ChildExited:
		return "Run the command by hand. It gets only a few of your variables, so pass any that it needs in env."
	case fault.NotMCP, fault.Redirected:
		return "Put the server's MCP endpoint in url. It often ends in /mcp or /sse."
	case fault.CertUntrusted:
		return "Check the URL's host name. For a private CA, set ssl_verify to the path of its bundle."
	case fault.CertUnusable:
		return "Check that the files in ssl_verify, client_cert, client_key and oauth exist, are PEM, and are the ones expected."
	case fault.ConnectionRefused, fault.DNS:
		return "Start the server, or correct the URL's host and port."
	case fault.ConnectTimeout:
		return "Raise connect_timeout if the server is slow to start, and check that it speaks MCP on this transport."
	case fault.NoCommonProtocol:
		return "Remove protocol from the entry, or update the server."
	case fault.Unauthorized, fault.LoginNeeded, fault.InsufficientScope, fault.Forbidden:
		return suggestCredentials(server)
	case fault.RateLimited, fault.HTTPServerError, fault.TokenUnavailable:
		return "The service is in trouble or is throttling you. Try again later."
	}
	return "Run this again with --verbose, and look in the server's own log."
}

func suggestCredentials(server config.Server) string {
	switch {
	case server.OAuth == nil:
		return "Check the token in headers. If the server uses OAuth, add `auth: oauth` to the entry and run `mcpkeep login`."
	case server.WithDefaults().OAuth.Flow == config.Browser:
		return "Run `mcpkeep login` for this server."
	}
	return "Check the client's id, credentials and scope under oauth."
}
