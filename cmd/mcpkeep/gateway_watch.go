package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/states"
)

// addWatch gives run's entry the patterns of --watch. wordsBeforeDash counts the arguments that came before "--".
func (a *app) addWatch(cfg *config.Config, name string, patterns []string, wordsBeforeDash int) error {
	entry := cfg.Servers[name]
	switch {
	case len(patterns) == 0:
		return nil
	case cfg.Path != "":
		return errors.New("--watch goes only with a command; give the config's entry a watch key")
	case entry.URL != "":
		return errors.New("--watch goes only with a command")
	case wordsBeforeDash > 0:
		return errors.New("--watch takes one pattern; put it in quotes, so that the shell does not expand it")
	}
	for _, pattern := range patterns {
		entry.Watch = append(entry.Watch, homedir.Expand(pattern))
	}
	if err := filewatch.Validate(entry.Watch); err != nil {
		return fmt.Errorf("--watch: %w", err)
	}
	for _, warning := range filewatch.Warnings("", entry.Watch) {
		a.errs.warn("--watch: " + block(warning))
	}
	cfg.Servers[name] = entry
	return nil
}

// reportChangedFiles tells whoever is editing a server that the save has been seen.
func (a *app) reportChangedFiles(t mcpkeep.Transition) {
	label := cell(mcpkeep.Status{Server: t.Server, Instance: t.Instance}.Label())
	switch {
	case t.Event != states.FilesChanged:
	case slices.Contains(t.Effects, states.Dial):
		a.errs.line("mcpkeep: " + label + " restarts, since its files have changed")
	case slices.Contains(t.Effects, states.AwaitQuiet):
		a.errs.line("mcpkeep: " + label + " will restart once its calls have ended")
	}
}
