// Package redact keeps secrets and control characters out of text that people and models read.
package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

const (
	minSecretBytes = 4
	maxLearned     = 64
)

// A shape's groups are kept, and the rest of its match is masked. It is looked for only in text
// that holds one of its cues, in any case: the patterns are too slow for a flood of stderr.
type shape struct {
	cues    string
	pattern *regexp.Regexp
}

const (
	assigned = `((?:token|secret|passw(?:or)?d|(?:\b|_|api|access|secret|private)key|\bsig|signature|assertion)=)`
	// quoted runs to the closing quote or the end of the line. Within JSON or %q its quotes are escaped.
	quoted = `(")(?:[^"\\\n]|\\.)+|(')[^'\n]+|(\\")(?:[^"\\\n]|\\\\\\"|\\[^"\n])+`
)

var shapes = []shape{
	{"authorization",
		regexp.MustCompile(`(?i)(\bauthorization\\?["']?\s*[:=]\s*\[?\\?["']?(?:bearer|basic|token|dpop)\s+)(?:\[redacted\]|[^\s"'\\,;\]])+`)},
	{"bearer",
		regexp.MustCompile(`(\b(?i:bearer)\s+)(?:[A-Za-z_.~+/-]*[0-9][\w.~+/=-]{3,}|[\w.~+/=-]{5,}[0-9][\w=]*|[\w.~+/=-]{16,})`)},
	{"token= secret= password= passwd= key= sig= signature= assertion=",
		regexp.MustCompile(`(?i)` + assigned + `(?:` + quoted + `|[^\s&"',;]+)`)},
	{"token secret password key",
		regexp.MustCompile(`(?i)(["'][\w-]*(?:token|secret|password|api[_-]?key)\\?["']\s*:\s*)(?:` + quoted + `)`)},
	{"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox akia asia aiza npm_ hf_ eyj",
		regexp.MustCompile(`\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}|sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|` +
			`xox[abeprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|npm_[A-Za-z0-9]{30,}|hf_[A-Za-z0-9]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`)},
}

var (
	urlPassword = regexp.MustCompile(`(://[^\s/:@"]*:)[^\s/"]+@`)
	basic       = regexp.MustCompile(`\b(?i:basic)\s+[A-Za-z0-9+/]{4,}=*`)
)

// maskBasic tells credentials from a word by decoding them to a user and a colon.
func maskBasic(match string) string {
	start := strings.LastIndexFunc(match, unicode.IsSpace) + 1
	decoded, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(match[start:], "=")) // a cut one decodes in part
	user, _, found := bytes.Cut(decoded, []byte(":"))
	if !found || bytes.ContainsFunc(user, func(r rune) bool { return r == unicode.ReplacementChar || unicode.IsControl(r) }) {
		return match
	}
	return match[:start] + Mask
}

func (s shape) cued(lower string) bool {
	for cue := range strings.FieldsSeq(s.cues) {
		if strings.Contains(lower, cue) {
			return true
		}
	}
	return false
}

// Redactor masks known secrets by value, and unknown ones by shape. It is safe for concurrent use,
// and a nil *Redactor masks by shape alone.
type Redactor struct {
	mu             sync.Mutex
	fixed, learned []string
}

// New returns a redactor that knows these secrets for good.
func New(secrets ...string) *Redactor { return &Redactor{fixed: spellings(nil, secrets)} }

// Learn adds secrets that rotate, such as tokens. All of these are remembered, and few older ones.
func (r *Redactor) Learn(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := spellings(slices.Clone(r.learned), secrets)
	r.learned = all[max(len(all)-max(maxLearned, len(spellings(nil, secrets))), 0):]
}

// spellings adds each secret as typed, as a URL or JSON would carry it, and line by line.
func spellings(known, secrets []string) []string {
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		inJSON, _ := json.Marshal(secret)
		inQuotes := strconv.Quote(secret) // also the JSON of other languages, which leaves & and < alone
		forms := []string{secret, Printable(secret), url.QueryEscape(secret), url.PathEscape(secret), string(inJSON[1 : len(inJSON)-1]), inQuotes[1 : len(inQuotes)-1]}
		for line := range strings.Lines(secret) {
			forms = append(forms, strings.TrimSpace(line))
		}
		for _, form := range forms {
			if len(form) >= minSecretBytes && utf8.ValidString(form) { // or masking it could split a character
				known = append(slices.DeleteFunc(known, func(k string) bool { return k == form }), form)
			}
		}
	}
	return known
}

func (r *Redactor) secrets() []string {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.fixed, r.learned)
}

// Known masks only the secrets that are known by value.
func (r *Redactor) Known(text string) string { return maskAll(text, r.secrets(), false) }

// Text masks secrets, and replaces control characters other than newline and tab.
func (r *Redactor) Text(text string) string { return r.redact(text, false) }

// Unfinished is Text for text that may stop in the middle of a secret.
func (r *Redactor) Unfinished(text string) string { return r.redact(text, true) }

// redact cleans the text first: a logger's colour codes often come between a name and its value.
func (r *Redactor) redact(text string, unfinished bool) string {
	text = maskAll(Printable(text), r.secrets(), unfinished)
	if strings.Contains(text, "://") && strings.Contains(text, "@") {
		text = urlPassword.ReplaceAllString(text, "${1}"+Mask+"@")
	}
	lower := strings.ToLower(text)
	if strings.Contains(lower, "basic") {
		text = basic.ReplaceAllStringFunc(text, maskBasic)
	}
	for _, s := range shapes {
		if s.cued(lower) {
			text = s.pattern.ReplaceAllString(text, "${1}${2}${3}${4}"+Mask)
		}
	}
	return text
}

// maskAll marks every secret before it masks any, so that two that overlap both go whole.
func maskAll(text string, secrets []string, unfinished bool) string {
	var hidden []bool
	hide := func(from, length int) {
		if hidden == nil {
			hidden = make([]bool, len(text))
		}
		for i := range length {
			hidden[from+i] = true
		}
	}
	for _, secret := range secrets {
		for from := 0; ; from++ {
			i := strings.Index(text[from:], secret)
			if i < 0 {
				break
			}
			from += i
			hide(from, len(secret))
		}
		for n := min(len(secret), len(text)); unfinished && n >= minSecretBytes; n-- {
			if strings.HasSuffix(text, secret[:n]) {
				hide(len(text)-n, n)
				break
			}
		}
	}
	if hidden == nil {
		return text
	}
	var b strings.Builder
	for i := range len(text) {
		switch {
		case !hidden[i]:
			b.WriteByte(text[i])
		case i == 0 || !hidden[i-1]:
			b.WriteString(Mask)
		}
	}
	return b.String()
}

var colorCodes = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Printable makes text safe for a terminal: colour codes go, and other controls become U+FFFD.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n', r == '\t':
			return r
		case r == '\r':
			return -1
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return unicode.ReplacementChar
		}
		return r
	}, colorCodes.ReplaceAllString(text, ""))
}

// Clip cuts text to at most limit characters, and marks the cut.
func Clip(text string, limit int) string {
	count := 0
	for i := range text {
		if count++; count == limit && len([]rune(text[i:min(i+8, len(text))])) > 1 {
			return text[:i] + "…"
		}
	}
	return text
}

// Excerpt is Text cut to limit characters. The cut comes last, so that it splits no secret.
func (r *Redactor) Excerpt(text string, limit int) string {
	const longestSecret = 16 << 10
	if read := utf8.UTFMax*limit + longestSecret; len(text) > read {
		return Clip(r.Unfinished(text[:read])+"…", limit)
	}
	return Clip(r.Text(text), limit)
}
