package config

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// This file matches a server against the items of a client's lists of allowed and denied servers. An item is a name,
// or one of Claude Code's: a serverName, a serverCommand, which is exact, or a serverUrl, which is a pattern.

type allowList struct {
	names          map[string]bool
	commands, urls []*node
}

func allowListOf(items *node) allowList {
	list := allowList{names: map[string]bool{}}
	for _, item := range items.elements() {
		switch {
		case item.has("serverCommand"):
			list.commands = append(list.commands, item)
		case item.has("serverUrl"):
			list.urls = append(list.urls, item)
		default:
			list.names[serverNamed(item)] = true
		}
	}
	return list
}

func serverNamed(item *node) string { return cmp.Or(item.text, item.get("serverName").scalarText()) }

// isIn is settled before the entry is decoded, so that nobody is asked for the inputs of a server that is off.
// Anybody can choose a name, so a name counts only if the list has no stricter item for this kind of server.
func (e *entry) isIn(list allowList) bool {
	address := cmp.Or(e.node.get("httpUrl"), e.node.get("url"), e.node.get("serverUrl"))
	switch {
	case address != nil && len(list.urls) > 0:
		return slices.ContainsFunc(list.urls, func(item *node) bool {
			return matchesURL(e.filled(item.get("serverUrl")), e.filled(address))
		})
	case address == nil && len(list.commands) > 0:
		words := e.filledWords(slices.Concat(e.node.get("command").elements(), e.node.get("args").elements()))
		return slices.ContainsFunc(list.commands, func(item *node) bool { return e.namesCommand(item, words) })
	}
	return list.names[e.name]
}

// isDeniedBy takes the decoded entry. In doubt a denial holds, so it ignores case and covers all below its path.
func (e *entry) isDeniedBy(item *node) bool {
	s := e.server
	if s.URL == "" {
		return e.namesCommand(item, append([]string{s.Command}, s.Args...))
	}
	pattern := strings.ToLower(strings.TrimSuffix(e.filled(item.get("serverUrl")), "/"))
	address := strings.ToLower(s.URL)
	return pattern != "" && (matchesStars(pattern, address) || matchesURL(pattern, address) || matchesURL(pattern+"/*", address))
}

func (e *entry) namesCommand(item *node, words []string) bool {
	return slices.Equal(e.filledWords(item.get("serverCommand").elements()), words)
}

var listVariable = lazy.Regexp(`\$\{(\w+)(?::-([^}]*))?\}`)

// filled expands ${NAME} and ${NAME:-text}. Unlike expand, it asks nobody, and notes nothing in the entry.
func (e *entry) filled(n *node) string {
	return listVariable().ReplaceAllStringFunc(n.scalarText(), func(written string) string {
		parts := listVariable().FindStringSubmatch(written)
		value, set := e.loader.Lookup(parts[1])
		if !set {
			value, set = claudeVariable(e.document, parts[1])
		}
		if !set && !strings.Contains(written, ":-") {
			return written
		}
		return cmp.Or(value, parts[2])
	})
}

func (e *entry) filledWords(list []*node) (words []string) {
	for _, word := range list {
		words = append(words, e.filled(word))
	}
	return words
}

// matchesURL compares part by part, so that a star in the pattern's host cannot reach into the address's path.
// A pattern with no path matches any.
func matchesURL(pattern, address string) bool {
	scheme, rest, hasScheme := strings.Cut(pattern, "://")
	u, err := url.Parse(strings.TrimSpace(address))
	if !hasScheme || err != nil {
		return pattern == "*"
	}
	host, path, _ := strings.Cut(strings.TrimSuffix(rest, "/"), "/")
	usualPort := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	name := strings.ToLower(strings.TrimRight(strings.TrimSuffix(u.Host, ":"+u.Port()), "."))
	hosts := []string{name + ":" + cmp.Or(u.Port(), usualPort)}
	if u.Port() == "" || u.Port() == usualPort || strings.HasSuffix(host, "*") {
		hosts = append(hosts, name)
	}
	reached := strings.TrimPrefix(u.JoinPath().Path, "/") // with no .. left in it
	return matchesStars(strings.ToLower(scheme), u.Scheme) && matchesStars(strings.ToLower(host), hosts...) &&
		matchesStars(cmp.Or(path, "*"), reached, strings.TrimSuffix(reached, "/"), reached+"?"+u.RawQuery)
}

// matchesStars reports whether a pattern in which only * is special matches one of the texts.
func matchesStars(pattern string, texts ...string) bool {
	patterns := []string{onlyStars(pattern)}
	return slices.ContainsFunc(texts, func(text string) bool { return glob.Any(patterns, text) })
}
