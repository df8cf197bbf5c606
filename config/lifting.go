package config

import (
	"maps"
	"reflect"
	"slices"
)

// liftedServer names a server that is less restricted than it was. One that is gone counts if it had a
// restriction, since the next part of a slow save could bring it back without.
func liftedServer(before, after map[string]Server) (name string, found bool) {
	for _, name := range slices.Sorted(maps.Keys(before)) {
		was := before[name]
		now, listed := after[name]
		if !listed || now.Err != nil {
			now = Server{Command: was.Command, URL: was.URL}
		}
		if !now.Disabled && lifts(was.WithDefaults(), now.WithDefaults()) {
			return name, true
		}
	}
	return "", false
}

// lifts errs towards yes, which costs only a delay.
func lifts(was, now Server) bool {
	lost := func(before, after bool) bool { return before && !after }
	widened := func(before, after []string) bool {
		return before != nil && (after == nil || !allCovered(after, before))
	}
	return was.Disabled ||
		!allCovered(was.Tools.Exclude, now.Tools.Exclude) || widened(was.Tools.Include, now.Tools.Include) ||
		lost(was.Tools.Pin, now.Tools.Pin) || lost(was.Tools.NoResources, now.Tools.NoResources) ||
		lost(was.Tools.NoPrompts, now.Tools.NoPrompts) || lost(was.MalwareCheck, now.MalwareCheck) ||
		lost(was.Untrusted, now.Untrusted) || lost(was.AlwaysAsk, now.AlwaysAsk) || lost(was.NoOAuth, now.NoOAuth) ||
		lost(was.Elicitation.Disabled, now.Elicitation.Disabled) || lost(was.TLS.CAFile != "", now.TLS.CAFile != "") ||
		was.Instance.IsPersonal() && now.Instance != was.Instance || !reflect.DeepEqual(was.Sampling, now.Sampling) ||
		// These are how a child is told to be read-only, or to stay in one folder.
		lost(len(was.Roots) > 0, len(now.Roots) > 0) || lost(was.Cwd != "", now.Cwd != "") ||
		len(now.Args) < len(was.Args) || len(now.Env) < len(was.Env) || len(now.Headers) < len(was.Headers) ||
		len(now.EnvHelper) < len(was.EnvHelper)
}

func allCovered(narrow, wide []string) bool {
	return !slices.ContainsFunc(narrow, func(pattern string) bool {
		return !slices.ContainsFunc(wide, func(other string) bool { return covers(other, pattern) })
	})
}
