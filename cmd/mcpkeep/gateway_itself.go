package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
)

// withoutItself disables each entry that would serve the very file that it is in, since copies would start copies.
// A client's own config has one, once the client is set to use the gateway.
func (a *app) withoutItself(cfg *config.Config) *config.Config {
	own, err := os.Stat(cfg.Path)
	if err != nil {
		return cfg
	}
	kept := *cfg
	kept.Servers = maps.Clone(cfg.Servers)
	for _, name := range serverNames(cfg) {
		entry := cfg.Servers[name]
		if served := fileServedBy(&entry); !entry.Disabled && served != nil && os.SameFile(own, served) {
			entry.Disabled = true
			kept.Servers[name] = entry
			a.errs.warn(fmt.Sprintf("the server %q is skipped, since it runs mcpkeep serve on this same file, %s", name, cell(cfg.Path)))
		}
	}
	return &kept
}

// fileServedBy returns the config file of an entry that runs mcpkeep serve, even through a launcher or a shell, or nil.
func fileServedBy(entry *config.Server) os.FileInfo {
	words := append([]string{entry.Command}, entry.Args...)
	if !slices.Contains(words, "serve") {
		words = strings.FieldsFunc(strings.Join(words, " "), func(r rune) bool { return strings.ContainsRune(" \t'\";", r) })
	}
	program := slices.IndexFunc(words, isThisProgram)
	if program < 0 || !slices.Contains(words[program:], "serve") {
		return nil
	}
	candidates := usualFiles
	if path := cmp.Or(configFlagIn(words[program:]), entry.Env["MCPKEEP_CONFIG"]); path != "" {
		candidates = []string{path}
	}
	for _, path := range candidates {
		if !filepath.IsAbs(path) {
			path = filepath.Join(entry.Cwd, path)
		}
		if file, err := os.Stat(path); err == nil {
			return file
		}
	}
	return nil
}

func isThisProgram(word string) bool {
	bare := func(path string) string {
		name, _, _ := strings.Cut(filepath.Base(path), "@")
		return strings.TrimSuffix(name, ".exe")
	}
	return bare(word) == "mcpkeep" || bare(word) == bare(os.Args[0])
}

func configFlagIn(words []string) (path string) {
	for i, word := range words {
		switch {
		case (word == "-c" || word == "--config") && i+1 < len(words):
			path = words[i+1]
		case strings.HasPrefix(word, "--config="):
			path = strings.TrimPrefix(word, "--config=")
		case strings.HasPrefix(word, "-c"):
			path = strings.TrimPrefix(word[len("-c"):], "=")
		}
	}
	return path
}
