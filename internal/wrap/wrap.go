// Package wrap puts the stdio servers of a client's config behind `mcpkeep run --lazy`, and takes them out again.
//
// It splices text at the places that the parsers' syntax trees give, and never prints a tree, so every other
// byte stays. Nothing is stored elsewhere: a wrapped entry holds all that is needed to restore it.
package wrap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
)

// A Request says what to change in a file.
type Request struct {
	// Path names the file in errors, and helps to detect its dialect.
	Path    string
	Dialect config.Dialect
	// Servers limits the change to those names. Empty means all.
	Servers []string
	// Launcher is how a wrapped entry names mcpkeep. Unwrap has no use for it.
	Launcher string
}

// An Outcome is what became of one entry.
type Outcome struct {
	Server string
	// Project is set for a server in one project's block of ~/.claude.json.
	Project string
	Line    int
	// Before and After are the command lines, as written. They may hold secrets. After is nil if nothing changed.
	Before, After []string
	// Why says why nothing changed. Refused tells an entry that cannot be changed from one that needs no change.
	Why     string
	Refused bool
}

// A Result is a file's new content, and an outcome for each of the entries that were asked for.
type Result struct {
	Content  []byte
	Outcomes []Outcome
}

// Changed counts the entries that were edited.
func (r Result) Changed() (count int) {
	for _, o := range r.Outcomes {
		if o.After != nil {
			count++
		}
	}
	return count
}

// Wrap returns content with its stdio servers wrapped. It has checked that Unwrap gives back the same bytes.
func Wrap(r Request, content []byte) (Result, error) {
	doc, err := open(r, content)
	if err != nil {
		return Result{}, err
	}
	plans, err := doc.plan(r.Servers, func(e entry) plan { return doc.wrap(e, r.Launcher) })
	if err != nil {
		return Result{}, err
	}
	next, err := doc.apply(plans)
	if err == nil && refuseWhatRulesMatch(plans, doc.config, next.config) {
		next, err = doc.apply(plans)
	}
	if err != nil {
		return Result{}, err
	}
	var back []edit
	for i, p := range plans {
		if p.After != nil {
			back = append(back, next.unwrap(next.entries[i]).edits...)
		}
	}
	if splice(next.text, back) != doc.text {
		return Result{}, doc.unsafe(errors.New("the edit could not be undone exactly"))
	}
	return next.result(plans), nil
}

// Unwrap returns content with its wrapped servers as they were, and whatever else has been edited since as it is.
func Unwrap(r Request, content []byte) (Result, error) {
	doc, err := open(r, content)
	if err != nil {
		return Result{}, err
	}
	plans, err := doc.plan(r.Servers, doc.unwrap)
	if err != nil {
		return Result{}, err
	}
	next, err := doc.apply(plans)
	if err != nil {
		return Result{}, err
	}
	return next.result(plans), nil
}

// A document is a config, as text and as mcpkeep understands it.
type document struct {
	request Request
	encoded
	syntax  syntax
	config  *config.Config
	entries []entry
}

func open(r Request, content []byte) (*document, error) {
	loader := config.Loader{Dialect: r.Dialect, Lookup: lookup, Input: func(string) (string, error) { return standIn, nil }}
	cfg, err := loader.Parse(r.Path, content) // also bounds the size and the depth
	if err != nil {
		return nil, err
	}
	doc := &document{request: r, config: cfg}
	if doc.encoded, err = decode(content); err != nil {
		return nil, fmt.Errorf("%s: %w", r.Path, err)
	}
	var root *value
	if root, doc.syntax, err = parse(r.Path, cfg.Dialect, doc.text); err != nil {
		return nil, fmt.Errorf("%s: %w", r.Path, err)
	}
	doc.entries = findEntries(root, cfg.Dialect)
	return doc, nil
}

// standIn is the value of what only the client can fill in. It lets an entry load, and is never written.
const standIn = "unset"

func lookup(name string) (string, bool) {
	value, set := os.LookupEnv(name)
	if set || strings.HasSuffix(name, "_HOME") || strings.HasSuffix(name, "_DIR") { // these say where the rules are
		return value, set
	}
	return standIn, true
}

// A plan is what to do with the entry at the same index. The zero value is for one that was not asked for.
type plan struct {
	Outcome
	edits []edit
	asked bool
}

func needless(why string) plan { return plan{Outcome: Outcome{Why: why}} }
func refused(why string) plan  { return plan{Outcome: Outcome{Why: why, Refused: true}} }

func (d *document) plan(only []string, decide func(entry) plan) ([]plan, error) {
	plans, names := make([]plan, len(d.entries)), map[string]bool{}
	lines := lineStarts(d.text)
	for i, e := range d.entries {
		names[e.name] = true
		if len(only) == 0 || slices.Contains(only, e.name) {
			p := decide(e)
			p.Server, p.Project, p.Before, p.asked = e.name, e.project, e.words(), true
			p.Line, _ = slices.BinarySearch(lines, e.start()+1)
			plans[i] = p
		}
	}
	for _, name := range only {
		if !names[name] {
			others := cmp.Or(strings.Join(slices.Sorted(maps.Keys(names)), ", "), "none")
			return nil, fmt.Errorf("%s has no server %q; it has: %s", d.request.Path, name, others)
		}
	}
	for name, server := range d.config.Servers {
		if !names[name] && server.Command != "" {
			return nil, d.unsafe(fmt.Errorf("the server %q is not where its dialect usually has it", name))
		}
	}
	return plans, nil
}

// apply makes the edits, and reads the new text to see that each entry runs what was planned.
func (d *document) apply(plans []plan) (*document, error) {
	var edits []edit
	for _, p := range plans {
		edits = append(edits, p.edits...)
	}
	if len(edits) == 0 {
		return d, nil
	}
	next, err := open(d.request, d.encode(splice(d.text, edits)))
	if err != nil {
		return nil, d.unsafe(err)
	}
	if len(next.entries) != len(d.entries) {
		return nil, d.unsafe(errors.New("the edit would change the set of servers"))
	}
	for i, e := range next.entries {
		want := plans[i].After
		if want == nil {
			want = d.entries[i].words()
		}
		if !slices.Equal(e.words(), want) {
			return nil, d.unsafe(fmt.Errorf("the edit would change what %q runs", e.name))
		}
	}
	return next, nil
}

func (d *document) unsafe(why error) error {
	return fmt.Errorf("%s cannot be edited safely, and is left as it is: %w", d.request.Path, why)
}

// refuseWhatRulesMatch drops the plan of each server that a rule allows or denies by its command, which is about to change.
func refuseWhatRulesMatch(plans []plan, before, after *config.Config) (dropped bool) {
	for i := range plans {
		p := &plans[i]
		was, now := before.Servers[p.Server], after.Servers[p.Server]
		if p.After != nil && (was.Disabled != now.Disabled || (was.Err == nil) != (now.Err == nil)) {
			p.After, p.edits, p.Refused, dropped = nil, nil, true, true
			p.Why = "a rule goes by its command, and would no longer treat it the same"
		}
	}
	return dropped
}

func (d *document) result(plans []plan) Result {
	r := Result{Content: d.encode(d.text)}
	for _, p := range plans {
		if p.asked {
			r.Outcomes = append(r.Outcomes, p.Outcome)
		}
	}
	return r
}
