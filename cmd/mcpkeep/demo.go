package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/render"
	"github.com/mcpkeep/mcpkeep/states"
)

func (a *app) demoCommand() *cobra.Command {
	var debugAddr string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show the whole lifecycle on a built-in server",
		Long: `Start a real child server, and show a call, a crash and recovery, flapping until it is parked, and its
revival by a self-probe. It needs no config and no network. With --debug-addr it then stays up until Ctrl-C.`,
		Example: "  mcpkeep demo\n  mcpkeep demo --debug-addr :7070",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context(), debugAddr) },
	}
	debugFlag(cmd, &debugAddr)
	return cmd
}

// A demo prints transitions from its own goroutine, so that they fall under the right headings.
type demo struct {
	*app
	sup         *mcpkeep.Supervisor
	server      demoServer
	transitions chan mcpkeep.Transition
	start       time.Time
}

func (a *app) demo(ctx context.Context, debugAddr string) error {
	dir, err := os.MkdirTemp("", "mcpkeep-demo-")
	if err != nil {
		return failure{err}
	}
	defer os.RemoveAll(dir)
	const backlog, limit = 256, 30 * time.Second
	d := &demo{app: a, start: time.Now(), transitions: make(chan mcpkeep.Transition, backlog), server: demoServer{dir}}
	entry, err := d.server.entry()
	if err != nil {
		return failure{err}
	}
	entry.Retry = config.Retry{Delay: 100 * time.Millisecond, ProbeDelay: 2 * time.Second, Jitter: new(0.0)}
	opts := &mcpkeep.Options{Logger: a.options().Logger, OnTransition: func(t mcpkeep.Transition) {
		select {
		case d.transitions <- t:
		default: // the story is over
		}
	}}
	cfg := &config.Config{Servers: map[string]config.Server{"demo": entry}}
	setting := live{config: cfg, options: opts, debugAddr: debugAddr}
	return a.superviseLive(ctx, setting, func(sup *mcpkeep.Supervisor) error {
		story, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		d.sup = sup
		for _, act := range []func(context.Context) error{d.firstCall, d.crash, d.flap, d.revive} {
			if err := act(story); err != nil {
				return failure{fmt.Errorf("the demo went wrong: %w", err)}
			}
		}
		if debugAddr != "" {
			a.errs.line("The status page stays up until Ctrl-C.")
			<-ctx.Done()
		}
		return nil
	})
}

func (d *demo) say(with color, format string, args ...any) {
	out := d.out
	if d.json {
		out = d.errs
	}
	out.line(out.paint(with, fmt.Sprintf(format, args...)))
}

// until prints transitions up to one that enters state.
func (d *demo) until(ctx context.Context, state states.State) error {
	for {
		select {
		case t := <-d.transitions:
			if d.json || isNews(t) {
				d.printTransition(t, fmt.Sprintf("%7.2fs", t.At.Sub(d.start).Seconds()), 0)
			}
			if t.To == state {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", state, ctx.Err())
		}
	}
}

func (d *demo) echo(ctx context.Context, text string) error {
	result, err := d.sup.Call(ctx, "mcp__demo__echo", demoArguments{Text: text})
	if err != nil {
		return err
	}
	err = d.until(ctx, states.Proven)
	answer, _ := render.Renderer{}.Text(result, nil)
	answer = strings.TrimPrefix(answer, render.StateLostNotice+"\n")
	d.say(green, "   echo answered %q; %d tools are listed.", answer, len(d.sup.Tools()))
	if mcpkeep.StateLost(result) {
		d.say(green, "   The result says that the server has restarted, so that a model can be told.")
	}
	return err
}

func (d *demo) firstCall(ctx context.Context) error {
	d.say(bold, "1. A child server starts. Its handshake proves nothing; its first answered call does.")
	return d.echo(ctx, "hello")
}

func (d *demo) killDuringWrite(ctx context.Context, text string) error {
	_, err := d.sup.Call(ctx, "mcp__demo__write", demoArguments{Text: text, Crash: true})
	if !errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
		return fmt.Errorf("a call that killed its server returned: %w", err)
	}
	d.say(yellow, "   %v", err)
	return nil
}

func (d *demo) crash(ctx context.Context) error {
	d.say(bold, "\n2. It crashes in the middle of a write. The caller is told so, and the write is not sent again.")
	if err := d.killDuringWrite(ctx, "first"); err != nil {
		return err
	}
	if err := d.echo(ctx, "back again"); err != nil {
		return err
	}
	journal, err := d.server.journal()
	if err != nil {
		return err
	}
	d.say(green, "   Times that the write ran, by the server's own journal: %d.", strings.Count(journal, "first\n"))
	return nil
}

func (d *demo) flap(ctx context.Context) error {
	d.say(bold, "\n3. Now it dies after every handshake. The budget runs out, "+
		"and it is parked (delays are shortened here).")
	if err := os.WriteFile(d.server.faultFile(), nil, 0o600); err != nil {
		return err
	}
	if err := d.killDuringWrite(ctx, "second"); err != nil {
		return err
	}
	if err := d.until(ctx, states.Parked); err != nil {
		return err
	}
	_, err := d.sup.Call(ctx, "mcp__demo__echo", nil)
	d.say(yellow, "   %d tools are listed, and a call fails at once: %v", len(d.sup.Tools()), err)
	return nil
}

func (d *demo) revive(ctx context.Context) error {
	d.say(bold, "\n4. The fault clears. Nobody tells mcpkeep: its self-probe finds out.")
	if err := os.Remove(d.server.faultFile()); err != nil {
		return err
	}
	if err := d.until(ctx, states.Connected); err != nil {
		return err
	}
	return d.echo(ctx, "revived")
}
