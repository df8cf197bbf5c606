package redact

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// A shape is the look of a secret whose value is not known. Its groups are kept, and the rest of its
// match is masked. It is looked for only in text that holds one of its cues, in any case: the patterns
// are too slow for a flood of stderr.
type shape struct {
	cues    []string
	pattern func() *regexp.Regexp
}

func newShape(cues, pattern string) shape {
	return shape{cues: strings.Fields(cues), pattern: lazy.Regexp(pattern)}
}

const (
	assigned = `((?:token|secret|passw(?:or)?d|(?:\b|_|api|access|secret|private)key|\bsig|signature|assertion)=)`
	// quoted runs to the closing quote or the end of the line. Within JSON or %q its quotes are escaped.
	quoted = `(")(?:[^"\\\n]|\\.)+|(')[^'\n]+|(\\")(?:[^"\\\n]|\\\\\\"|\\[^"\n])+`
)

var shapes = []shape{
	newShape("authorization", `(?i)(\bauthorization\\?["']?\s*[:=]\s*\[?\\?["']?(?:bearer|basic|token|dpop)\s+)`+
		`(?:\[redacted\]|[^\s"'\\,;\]])+`),
	newShape("bearer", `(\b(?i:bearer)\s+)`+
		`(?:[A-Za-z_.~+/-]*[0-9][\w.~+/=-]{3,}|[\w.~+/=-]{5,}[0-9][\w=]*|[\w.~+/=-]{16,})`),
	newShape("token= secret= password= passwd= key= sig= signature= assertion=",
		`(?i)`+assigned+`(?:`+quoted+`|[^\s&"',;]+)`),
	// PWD=/home/me is a folder.
	newShape("pwd=", `(?i)((?:\b|_)pwd=)(?:`+quoted+`|[^\s&"',;/][^\s&"',;]*)`),
	newShape("token secret passw key",
		`(?i)(["'][\w-]*(?:token|secret|passw(?:or)?d|api[_-]?key)\\?["']\s*:\s*)(?:`+quoted+`)`),
	newShape("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox akia asia aiza npm_ hf_ eyj",
		`\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}|sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|`+
			`xox[abeprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|npm_[A-Za-z0-9]{30,}|hf_[A-Za-z0-9]{30,}|`+
			`eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`),
}

var (
	urlPassword   = lazy.Regexp(`(://[^\s/:@"]*:)[^\s/"]+@`)
	mysqlPassword = lazy.Regexp(`(\w:)/?[^\s"/][^\s"]*(@(?:tcp|unix)\()`)
	basic         = lazy.Regexp(`\b(?i:basic)\s+[A-Za-z0-9+/]{4,}=*`)
)

// maskShapes masks what looks like a secret.
func maskShapes(text string) string {
	if strings.Contains(text, "://") && strings.Contains(text, "@") {
		text = urlPassword().ReplaceAllString(text, "${1}"+Mask+"@")
	}
	if strings.Contains(text, "@tcp(") || strings.Contains(text, "@unix(") {
		text = mysqlPassword().ReplaceAllString(text, "${1}"+Mask+"${2}")
	}
	lower := strings.ToLower(text)
	if strings.Contains(lower, "basic") {
		text = basic().ReplaceAllStringFunc(text, maskBasic)
	}
	isPresent := func(cue string) bool { return strings.Contains(lower, cue) }
	for _, s := range shapes {
		if slices.ContainsFunc(s.cues, isPresent) {
			text = s.pattern().ReplaceAllString(text, "${1}${2}${3}${4}"+Mask)
		}
	}
	return text
}

// maskBasic tells credentials from a word by decoding them to a user and a colon.
func maskBasic(match string) string {
	start := strings.LastIndexFunc(match, unicode.IsSpace) + 1
	encoded := strings.TrimRight(match[start:], "=")
	decoded, _ := base64.RawStdEncoding.DecodeString(encoded) // a cut one decodes in part
	user, _, hasColon := bytes.Cut(decoded, []byte(":"))
	isBinary := func(r rune) bool { return r == unicode.ReplacementChar || unicode.IsControl(r) }
	if !hasColon || bytes.ContainsFunc(user, isBinary) {
		return match
	}
	return match[:start] + Mask
}
