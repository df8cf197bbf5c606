package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
	"github.com/mcpkeep/mcpkeep/internal/wrap"
)

// A rewrite is what wrap or unwrap does to a file.
type rewrite struct {
	verb, done string
	edit       func(wrap.Request, []byte) (wrap.Result, error)
	// launcher returns how a file should name mcpkeep, and what the user should know of that.
	launcher func(path string) (name, note string)
	dryRun   bool
}

func (a *app) wrapCommand() *cobra.Command {
	var named string
	cmd := a.rewriteCommand(&rewrite{verb: "wrap", done: "wrapped", edit: wrap.Wrap, launcher: func(path string) (string, string) {
		if named != "" {
			return named, ""
		}
		return launcherFor(path)
	}})
	cmd.Short = "Put a client's stdio servers behind run --lazy"
	cmd.Long = `Edit a client's config so that each stdio server runs behind "mcpkeep run --lazy", under its own name.
Every other byte of the file stays as it is, and unwrap undoes the change. With no file, list those that are found.`
	cmd.Flags().StringVar(&named, "command", "",
		"how the file names mcpkeep, as a `path` or a name\n(default: mcpkeep in a project's file, and the full path in any other)")
	return cmd
}

func (a *app) unwrapCommand() *cobra.Command {
	cmd := a.rewriteCommand(&rewrite{verb: "unwrap", done: "unwrapped", edit: wrap.Unwrap, launcher: func(string) (string, string) {
		return "", ""
	}})
	cmd.Short = "Undo wrap, and keep any later edits"
	cmd.Long = `Give each wrapped server of a client's config its own command again. Other edits to the file are kept.
With no file, list those that have wrapped servers.`
	return cmd
}

func (a *app) rewriteCommand(r *rewrite) *cobra.Command {
	cmd := &cobra.Command{
		Use: r.verb + " [FILE [SERVER...]]",
		Example: strings.ReplaceAll(`  mcpkeep VERB
  mcpkeep VERB --dry-run .mcp.json
  mcpkeep VERB ~/.codex/config.toml files memory`, "VERB", r.verb),
		RunE: func(_ *cobra.Command, args []string) error {
			if a.configPath != "" {
				args = append([]string{a.configPath}, args...)
			}
			if len(args) == 0 {
				return a.listRewritable(r)
			}
			return a.rewriteFile(r, args[0], args[1:])
		},
	}
	cmd.Flags().BoolVar(&r.dryRun, "dry-run", false, "show the change, and write nothing")
	return cmd
}

func (a *app) rewriteFile(r *rewrite, path string, servers []string) error {
	file, err := wrap.Read(path)
	if err != nil {
		return err
	}
	launcher, note := r.launcher(path)
	result, err := r.edit(wrap.Request{Path: path, Dialect: config.Dialect(a.dialect), Servers: servers, Launcher: launcher}, file.Content)
	if err != nil {
		return err
	}
	changed := result.Changed()
	if changed > 0 && !r.dryRun {
		if err := file.Replace(result.Content); err != nil {
			return failure{err}
		}
	}
	summary := fmt.Sprintf("%s %s in %s. Restart the client to see the change.", r.done, counted(changed, "server"), cell(path))
	switch {
	case changed == 0:
		summary, note = fmt.Sprintf("nothing to %s in %s", r.verb, cell(path)), ""
	case r.dryRun:
		summary = fmt.Sprintf("would %s %s in %s; nothing was written", r.verb, counted(changed, "server"), cell(path))
	}
	if note != "" {
		defer a.errs.line(a.errs.paint(yellow, "note: ") + block(note))
	}
	return a.showOutcomes(path, result.Outcomes, summary)
}

type shownOutcome struct {
	Server  string   `json:"server"`
	Project string   `json:"project,omitempty"`
	Line    int      `json:"line"`
	Before  []string `json:"before,omitempty"`
	After   []string `json:"after,omitempty"`
	Why     string   `json:"why,omitempty"`
	Refused bool     `json:"refused,omitempty"`
}

// showOutcomes shows commands and not the file's lines, which may hold secrets beside them.
func (a *app) showOutcomes(path string, outcomes []wrap.Outcome, summary string) (result error) {
	shown, lines := []shownOutcome{}, []string(nil)
	for _, o := range outcomes {
		hide := redact.New(redact.InArgs(o.Before)...)
		o.Before, o.After = mapped(o.Before, hide.Text), mapped(o.After, hide.Text)
		shown = append(shown, shownOutcome(o))
		head := fmt.Sprintf("%s:%d: %s", cell(path), o.Line, a.out.paint(bold, cell(o.Server)))
		if o.Project != "" {
			head += " (in " + cell(o.Project) + ")"
		}
		switch {
		case o.Refused:
			lines, result = append(lines, head+" "+a.out.paint(red, "cannot be changed")+": "+cell(o.Why)), failure{}
		case o.After == nil:
			lines = append(lines, head+" is left alone: "+cell(o.Why))
		default:
			lines = append(lines, head, a.out.paint(red, "  - "+shellLine(o.Before)), a.out.paint(green, "  + "+shellLine(o.After)))
		}
	}
	if a.json {
		return cmp.Or(printJSON(a.out, shown, "  "), result)
	}
	a.out.line(strings.Join(append(lines, summary), "\n"))
	return result
}

func shellLine(words []string) string { return block(strings.Join(mapped(words, shell.Word), " ")) }

func mapped(words []string, change func(string) string) (changed []string) {
	for _, word := range words {
		changed = append(changed, change(word))
	}
	return changed
}

// listRewritable shows the clients' files in which the command would change something.
func (a *app) listRewritable(r *rewrite) error {
	type found struct {
		File    string   `json:"file"`
		Servers []string `json:"servers"`
		Error   string   `json:"error,omitempty"`
	}
	files, hints := []found{}, []string(nil)
	for _, path := range clientFiles() {
		servers, err := r.wouldChange(path)
		summary, entry := strings.Join(servers, ", "), found{File: path, Servers: servers}
		if err != nil {
			summary, entry.Error = unreadable, err.Error()
		}
		if summary != "" && !holdsNoServers(err) {
			files, hints = append(files, entry), append(hints, hint(summary, r.verb, path))
		}
	}
	switch {
	case a.json:
		return printJSON(a.out, files, "  ")
	case len(hints) == 0:
		a.out.line(fmt.Sprintf("No client's file here or in your home has a server to %s. For a file elsewhere: mcpkeep %[1]s FILE", r.verb))
	default:
		a.out.line(fmt.Sprintf("These files have servers to %s:\n\n%s", r.verb, listOfHints(hints)))
	}
	return nil
}

func (r *rewrite) wouldChange(path string) (servers []string, _ error) {
	file, err := wrap.Read(path)
	if err != nil {
		return nil, err
	}
	result, err := r.edit(wrap.Request{Path: path, Launcher: programName}, file.Content)
	for _, o := range result.Outcomes {
		if o.After != nil || o.Refused {
			servers = append(servers, o.Server)
		}
	}
	return servers, err
}
