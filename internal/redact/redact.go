// Package redact keeps secrets and control characters out of text that people and models read.
package redact

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

const (
	minSecretBytes = 4
	maxLearned     = 64
)

// A shape's first group is kept, and the rest of its match is masked. It is looked for only in text
// that holds one of its cues, in any case: the patterns are too slow for a flood of stderr.
type shape struct {
	cues    string
	pattern *regexp.Regexp
}

var shapes = []shape{
	{"authorization",
		regexp.MustCompile(`(?i)(\bauthorization\\?["']?\s*[:=]\s*\\?["']?(?:bearer|basic|token|dpop)\s+)[^\s"'\\,;]+`)},
	{"bearer",
		regexp.MustCompile(`(\b(?i:bearer)\s+)(?:[A-Za-z_.~+/-]*[0-9][\w.~+/=-]{3,}|[\w.~+/=-]{5,}[0-9][\w=]*|[\w.~+/=-]{16,})`)},
	{"basic",
		regexp.MustCompile(`(\bBasic\s+)(?:[A-Za-z0-9+/]{6,}={1,2}|[A-Za-z0-9+/]{2,}[A-Z0-9][A-Za-z0-9+/]{8,})`)},
	{"token= secret= password= passwd= key= sig= signature= assertion=",
		regexp.MustCompile(`(?i)((?:token|secret|passw(?:or)?d|(?:\b|_|api|access|secret|private)key|\bsig|signature|assertion)=["']?)[^\s&"',;]+`)},
	{"token secret password key",
		regexp.MustCompile(`(?i)("[\w-]*(?:token|secret|password|api[_-]?key)\\?"\s*:\s*\\?")[^"\\]+`)},
	{"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- k_live_ k_test_ xox akia asia aiza npm_ hf_ eyj",
		regexp.MustCompile(`()\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}|sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|` +
			`xox[abeprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|npm_[A-Za-z0-9]{30,}|hf_[A-Za-z0-9]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`)},
}

var urlPassword = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+@`)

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

// Learn adds secrets that rotate, such as tokens. Only the most recent are remembered.
func (r *Redactor) Learn(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := spellings(slices.Clone(r.learned), secrets)
	r.learned = all[max(len(all)-maxLearned, 0):]
}

// spellings adds each secret as typed, as a URL or JSON would carry it, and line by line.
func spellings(known, secrets []string) []string {
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		quoted, _ := json.Marshal(secret)
		forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), string(quoted[1 : len(quoted)-1])}
		for line := range strings.Lines(secret) {
			forms = append(forms, strings.TrimSpace(line))
		}
		for _, form := range forms {
			if len(form) >= minSecretBytes {
				known = append(slices.DeleteFunc(known, func(k string) bool { return k == form }), form)
			}
		}
	}
	return known
}

// Known masks only the secrets that are known by value.
func (r *Redactor) Known(text string) string {
	if r == nil {
		return text
	}
	r.mu.Lock()
	secrets := slices.Concat(r.fixed, r.learned)
	r.mu.Unlock()
	return maskAll(text, secrets)
}

// Text masks secrets, and replaces control characters other than newline and tab.
func (r *Redactor) Text(text string) string {
	text = r.Known(text)
	if strings.Contains(text, "://") && strings.Contains(text, "@") {
		text = urlPassword.ReplaceAllString(text, "${1}"+Mask+"@")
	}
	lower := strings.ToLower(text)
	for _, s := range shapes {
		if s.cued(lower) {
			text = s.pattern.ReplaceAllString(text, "${1}"+Mask)
		}
	}
	return Printable(text)
}

// maskAll marks every secret before it masks any, so that two that overlap both go whole.
func maskAll(text string, secrets []string) string {
	var hidden []bool
	for _, secret := range secrets {
		for from := 0; ; from++ {
			i := strings.Index(text[from:], secret)
			if i < 0 {
				break
			}
			if from += i; hidden == nil {
				hidden = make([]bool, len(text))
			}
			for j := range len(secret) {
				hidden[from+j] = true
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
	return Clip(r.Text(text[:min(len(text), 4*limit+longestSecret)]), limit)
}
