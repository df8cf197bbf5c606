package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// A review is a withheld tool, and what became of it.
type review struct {
	// ID stands for exactly this definition, so that a later run can accept what an earlier one showed.
	ID string `json:"id"`
	mcpkeep.WithheldTool
	NowAccepted bool `json:"now_accepted"`
}

func (a *app) acceptCommand() *cobra.Command {
	var ids []string
	cmd := &cobra.Command{
		Use:   "accept [SERVER...]",
		Short: "Show how pinned tools have changed, and accept them",
		Long: `Dial each server that has tools.pin, show how each withheld tool differs from its pin, and ask whether
to accept it. With --id or --json nothing is asked. The exit status is 1 if any tool is still withheld.
Programs that use the same config file, state directory and profile follow within seconds.`,
		Example: `  mcpkeep accept
  mcpkeep accept github --json
  mcpkeep accept github --id 5f0c2a9e7b314d6688a1c07e`,
		ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, err := a.loadPinned(names)
			if err != nil {
				return err
			}
			opts := a.options()
			if opts.StateDir == "" {
				return errors.New("there is no folder to keep pins in; give one with --state-dir")
			}
			fromEditors, err := withheldFromEditors(cmd.Context(), cfg, *opts)
			if err != nil {
				return err
			}
			return supervise(cmd.Context(), cfg, opts, func(sup *mcpkeep.Supervisor) error {
				return a.reviewWithheld(cmd.Context(), sup, fromEditors, ids)
			})
		},
	}
	cmd.Flags().StringSliceVar(&ids, "id", nil, "accept the definition that an earlier run showed with this `id`")
	return cmd
}

// loadPinned returns the pinned servers, each set to be dialled at once, with no retry.
func (a *app) loadPinned(names []string) (*config.Config, error) {
	cfg, err := a.loadConfig(names...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(cfg.Servers, func(_ string, s config.Server) bool {
		mayBePinned := s.Tools.Pin || s.Err != nil // an entry with a mistake stays, to be reported
		return s.Disabled || !mayBePinned
	})
	for _, name := range names {
		if _, pinned := cfg.Servers[name]; !pinned {
			return nil, fmt.Errorf("server %q is disabled, or does not have tools.pin", name)
		}
	}
	if len(cfg.Servers) == 0 {
		return nil, fmt.Errorf("no server in %s has tools.pin", cfg.Path)
	}
	const never = 365 * 24 * time.Hour
	for name, server := range cfg.Servers {
		server.Lazy = false
		server.Retry = config.Retry{FirstRetries: new(0), Retries: new(0), ProbeDelay: never}
		cfg.Servers[name] = server
	}
	return cfg, nil
}

// withheldFromEditors dials as a client that can do everything, since a server may offer such a client more tools.
func withheldFromEditors(ctx context.Context, cfg *config.Config, opts mcpkeep.Options) (withheld []mcpkeep.WithheldTool, _ error) {
	opts.Relay = &mcpkeep.Relay{
		PreferLegacy: true,
		Capabilities: json.RawMessage(`{"roots":{"listChanged":true},"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}},` +
			`"extensions":{"` + jsonrpc.AppsExtension + `":{"mimeTypes":["text/html;profile=mcp-app"]}}}`),
		Answer: func(context.Context, string, string, json.RawMessage) (json.RawMessage, error) {
			return nil, errors.New("this client only lists tools")
		},
	}
	err := supervise(ctx, cfg, &opts, func(sup *mcpkeep.Supervisor) error {
		_ = sup.WaitReady(ctx) // the next dial reports what fails
		withheld = sup.Withheld()
		return ctx.Err()
	})
	return withheld, err
}

func (a *app) reviewWithheld(ctx context.Context, sup *mcpkeep.Supervisor, fromEditors []mcpkeep.WithheldTool, ids []string) error {
	dialErr := sup.WaitReady(ctx)
	if ctx.Err() != nil {
		return dialErr
	}
	if dialErr != nil {
		a.reportErrors(dialErr)
	}
	for _, status := range sup.Status() {
		a.reportWarnings(status)
	}
	reviews, err := reviewsOf(append(sup.Withheld(), fromEditors...), ids)
	if err != nil {
		return failure{err}
	}
	if err := a.decide(ctx, sup, reviews, ids); err != nil {
		return failure{err}
	}
	left := len(slices.DeleteFunc(slices.Clone(reviews), func(r review) bool { return r.NowAccepted }))
	switch {
	case a.json:
		err = printJSON(a.out, reviews, "  ")
	case left > 0:
		a.out.line(fmt.Sprintf("still withheld: %d", left))
	case dialErr == nil:
		a.out.line("no tool is withheld")
	}
	if left > 0 || dialErr != nil {
		return failure{}
	}
	return err
}

// reviewsOf gives each definition its id, and has it once. One of ids that no tool has is an error.
func reviewsOf(withheld []mcpkeep.WithheldTool, ids []string) ([]review, error) {
	const idLength = 24 // too long for a server to find two definitions that share one
	reviews := []review{}
	for _, tool := range withheld {
		definition, err := listing.ParseDefinition(tool.Definition)
		if err != nil {
			return nil, err
		}
		digest := definition.Digests().Whole
		id := statefile.Digest(tool.Server, string(digest[:]))[:idLength]
		if !slices.ContainsFunc(reviews, func(r review) bool { return r.ID == id }) {
			reviews = append(reviews, review{ID: id, WithheldTool: tool})
		}
	}
	for _, id := range ids {
		if !slices.ContainsFunc(reviews, func(r review) bool { return r.ID == id }) {
			return nil, fmt.Errorf("no withheld tool has the id %q: it has changed again, or is accepted already; "+
				"nothing was accepted", id)
		}
	}
	return reviews, nil
}

// decide shows each tool, and accepts those that have one of ids or that the user agrees to.
func (a *app) decide(ctx context.Context, sup *mcpkeep.Supervisor, reviews []review, ids []string) error {
	asks := len(ids) == 0 && !a.json
	answers := bufio.NewScanner(os.Stdin)
	for i := range reviews {
		r := &reviews[i]
		if !a.json {
			a.show(*r)
		}
		agreed := slices.Contains(ids, r.ID)
		if asks {
			a.errs.line("Accept it? [y/N]")
			agreed = saysYes(ctx, answers)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !agreed {
			continue
		}
		if err := sup.Accept(ctx, r.WithheldTool); err != nil {
			return err
		}
		r.NowAccepted = true
		if !a.json {
			a.out.line("accepted " + r.ID)
		}
	}
	return nil
}

// saysYes reads one answer. If ctx ends first, answers must not be used again.
func saysYes(ctx context.Context, answers *bufio.Scanner) bool {
	read := make(chan bool, 1)
	go func() { read <- answers.Scan() }() // a read of stdin cannot be interrupted
	select {
	case answered := <-read:
		answer := strings.ToLower(strings.TrimSpace(answers.Text()))
		return answered && (answer == "y" || answer == "yes")
	case <-ctx.Done():
		return false
	}
}

func (a *app) show(r review) {
	news := "has changed"
	if r.Accepted == nil {
		news = "has no pin"
	}
	heading := pins.Visible(fmt.Sprintf("server %q: tool %q %s (id %s)", r.Server, r.RemoteName, news, r.ID))
	a.out.line(a.out.paint(bold, heading))
	for line := range strings.SplitSeq(r.Diff, "\n") {
		switch {
		case strings.HasPrefix(line, "- "):
			line = a.out.paint(red, line)
		case strings.HasPrefix(line, "+ "):
			line = a.out.paint(green, line)
		}
		a.out.line("  " + line)
	}
	for _, finding := range r.Findings {
		a.out.line("  " + a.out.paint(yellow, "warning: ") + finding)
	}
}
