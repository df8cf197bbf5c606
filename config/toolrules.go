package config

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/glob"
)

// A verdict is what a client's rule says of a tool.
type verdict int

const (
	allow verdict = iota
	ask
	deny
)

// verdictOf knows every client's words. One that it does not know is a denial, and is named.
func (e *entry) verdictOf(n *node) verdict {
	switch strings.ToLower(n.scalarText()) {
	case "true", "allow", "always_allow", "auto", "approve":
		return allow
	case "ask", "ask_user", "always_ask", "prompt", "confirm", "writes", "delegate":
		return ask
	case "false", "deny", "always_deny", "blocked", "reject":
		return deny
	}
	e.line = n.line
	e.warn("%s is not a permission that mcpkeep knows, so the tool is not offered", quoted(n))
	return deny
}

// A toolFilter adds up a client's rules about one server's tools. Of two rules, the later wins.
type toolFilter struct {
	only    []string // unless nil, all else is denied
	denied  []string
	asked   []string
	overlap bool // a tool was allowed that an earlier pattern still denies
}

func (f *toolFilter) add(v verdict, patterns ...string) {
	for _, pattern := range patterns {
		covered := func(other string) bool { return covers(pattern, other) }
		f.denied = slices.DeleteFunc(f.denied, covered)
		f.asked = slices.DeleteFunc(f.asked, covered)
		switch {
		case pattern == "*" && v == deny:
			f.only = []string{}
		case pattern == "*":
			f.only, f.overlap = nil, false
		case v == deny:
			f.denied = append(f.denied, pattern)
		default:
			f.overlap = f.overlap || glob.Any(f.denied, pattern)
			if f.only != nil {
				f.only = append(f.only, pattern)
			}
		}
		if v == ask {
			f.asked = append(f.asked, pattern)
		}
	}
}

// covers reports whether wide matches every name that narrow does. In doubt, it says no.
func covers(wide, narrow string) bool {
	isName := !strings.ContainsAny(narrow, `*?[\`)
	// A star can stand for another pattern's wildcards, but ? and [a-z] cannot.
	comparesAsText := !strings.ContainsAny(wide, `?[\`) && !strings.ContainsAny(narrow, `[\`)
	return wide == "*" || wide == narrow || (isName || comparesAsText) && glob.Any([]string{wide}, narrow)
}

// enforce narrows the entry by a filter. Where mcpkeep cannot be as exact, it is stricter, and says so.
func (e *entry) enforce(f toolFilter) {
	tools := &e.server.Tools
	tools.Exclude = append(tools.Exclude, f.denied...)
	if f.only != nil {
		tools.Include = inBoth(tools.Include, f.only)
	}
	if f.overlap {
		e.warn("allows a tool that a wider rule denies; in mcpkeep the denial wins")
	}
	if len(f.asked) == 0 || e.server.AlwaysAsk {
		return
	}
	e.server.Untrusted, e.server.AlwaysAsk = true, true
	if !slices.Contains(f.asked, "*") {
		e.warn("asks for approval of some tools; mcpkeep will ask about every call to this server")
	}
}

// inBoth returns the patterns of each allow list that the other covers. A nil first list allows all.
func inBoth(first, second []string) []string {
	if first == nil {
		return second
	}
	both := []string{}
	for _, pattern := range slices.Concat(first, second) {
		wider := func(other string) bool { return covers(other, pattern) }
		if slices.ContainsFunc(first, wider) && slices.ContainsFunc(second, wider) && !slices.Contains(both, pattern) {
			both = append(both, pattern)
		}
	}
	return both
}

// afterPrefix turns a pattern for full names, such as jira_del*, into patterns for the tools of the server
// whose names begin with prefix. Only * and ? are special in it, and a * may reach into the prefix.
func afterPrefix(pattern, prefix string) (patterns []string) {
	rests := []string{pattern}
	for _, letter := range prefix {
		var next []string
		for _, rest := range rests {
			next = append(next, afterLetter(rest, letter)...)
		}
		slices.Sort(next)
		rests = slices.Compact(next)
	}
	for _, rest := range rests {
		if rest != "" {
			patterns = append(patterns, wildcards(rest))
		}
	}
	return patterns
}

// withPunctuation allows for a client having put _ in place of the punctuation in a tool's name.
func withPunctuation(patterns []string) []string {
	all := slices.Clone(patterns)
	for _, pattern := range patterns {
		if strings.Contains(pattern, "_") {
			all = append(all, strings.ReplaceAll(pattern, "_", "[_./: ]"))
		}
	}
	return all
}

// afterLetter returns what may remain of a pattern that has matched one letter.
func afterLetter(pattern string, letter rune) (rests []string) {
	if strings.HasPrefix(pattern, "*") {
		pattern = strings.TrimLeft(pattern, "*")
		rests = append(rests, "*"+pattern)
	}
	if first, size := utf8.DecodeRuneInString(pattern); first == '?' || first == letter {
		rests = append(rests, pattern[size:])
	}
	return rests
}

var (
	// wildcards makes a pattern of ours from one in which only * and ? are special.
	wildcards = strings.NewReplacer(`\`, `\\`, "[", `\[`).Replace
	// onlyStars does so where only * is.
	onlyStars = strings.NewReplacer(`\`, `\\`, "[", `\[`, "?", `\?`).Replace
)
