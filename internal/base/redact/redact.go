// Package redact keeps secrets and control characters out of text that people and models read.
package redact

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

const (
	minSecretBytes = 4
	maxLearned     = 64
)

// Redactor masks known secrets by value, and unknown ones by shape. It is safe for concurrent use,
// and a nil *Redactor masks by shape alone.
type Redactor struct {
	fixed []string // never changed

	mu      sync.Mutex
	learned [sources][]string // the oldest first
}

// A Source gives secrets that rotate. Each has room of its own, so that new tokens cannot crowd out a helper's secret.
type Source int

// The sources.
const (
	FromEntry Source = iota
	FromHelper
	FromIssuer
	FromCookies
	sources
)

// New returns a redactor that knows these secrets for good.
func New(secrets ...string) *Redactor { return &Redactor{fixed: appendSpellings(nil, secrets)} }

// Learn adds secrets that rotate, such as tokens. All of these are remembered, and few of the source's older ones.
func (r *Redactor) Learn(from Source, secrets ...string) {
	keep := max(maxLearned, len(appendSpellings(nil, secrets)))
	r.mu.Lock()
	defer r.mu.Unlock()
	all := appendSpellings(slices.Clone(r.learned[from]), secrets)
	r.learned[from] = all[max(len(all)-keep, 0):]
}

// appendSpellings puts each spelling of each secret last in known, once.
func appendSpellings(known, secrets []string) []string {
	for _, secret := range secrets {
		for _, form := range spellings(strings.TrimSpace(secret)) {
			if len(form) < minSecretBytes || !utf8.ValidString(form) { // masking that could split a character
				continue
			}
			known = slices.DeleteFunc(known, func(k string) bool { return k == form })
			known = append(known, form)
		}
	}
	return known
}

// spellings returns a secret as typed, as a URL or JSON would carry it, and line by line.
func spellings(secret string) []string {
	inJSON, _ := json.Marshal(secret)
	quoted := unquote(strconv.Quote(secret)) // also the JSON of other languages, which leaves & and < alone
	forms := []string{
		secret, Printable(secret), url.QueryEscape(secret), url.PathEscape(secret), unquote(string(inJSON)), quoted,
		asciiJSON(quoted), // as Python writes JSON
		strings.ReplaceAll(asciiJSON(quoted), "/", `\/`), // as PHP does
	}
	for line := range strings.Lines(secret) {
		forms = append(forms, strings.TrimSpace(line))
	}
	return forms
}

func unquote(text string) string { return text[1 : len(text)-1] }

func asciiJSON(text string) string {
	var out strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < utf8.RuneSelf {
			out.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func (r *Redactor) secrets() []string {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(slices.Concat(r.learned[:]...), r.fixed...)
}

// Known masks only the secrets that are known by value.
func (r *Redactor) Known(text string) string {
	return markSecrets(text, r.secrets()).masked()
}

// Text masks secrets, and replaces control characters other than newline and tab. It cleans the text
// first, since a logger's colour codes often come between a name and its value.
func (r *Redactor) Text(text string) string {
	return maskShapes(r.Known(Printable(text)))
}

// Unfinished is Text for text that may stop in the middle of a secret.
func (r *Redactor) Unfinished(text string) string {
	secrets := r.secrets()
	marked := markSecrets(Printable(text), secrets)
	for _, secret := range secrets {
		marked.hideUnfinished(secret)
	}
	return maskShapes(marked.masked())
}

// Excerpt is Text cut to limit characters. The cut comes last, so that it splits no secret.
func (r *Redactor) Excerpt(text string, limit int) string {
	const longestSecret = 16 << 10
	if read := utf8.UTFMax*limit + longestSecret; len(text) > read {
		return Clip(r.Unfinished(text[:read])+"…", limit)
	}
	return Clip(r.Text(text), limit)
}

// A markedText has every secret marked before any is masked, so that two that overlap both go whole.
type markedText struct {
	text   string
	hidden []bool // for each byte; nil until one is
}

func markSecrets(text string, secrets []string) *markedText {
	m := &markedText{text: text}
	for _, secret := range secrets {
		for from := 0; ; from++ {
			i := strings.Index(text[from:], secret)
			if i < 0 {
				break
			}
			from += i
			m.hide(from, len(secret))
		}
	}
	return m
}

// hideUnfinished hides the longest start of secret that the text ends with.
func (m *markedText) hideUnfinished(secret string) {
	for n := min(len(secret), len(m.text)); n >= minSecretBytes; n-- {
		if strings.HasSuffix(m.text, secret[:n]) {
			m.hide(len(m.text)-n, n)
			return
		}
	}
}

func (m *markedText) hide(from, length int) {
	if m.hidden == nil {
		m.hidden = make([]bool, len(m.text))
	}
	for i := range length {
		m.hidden[from+i] = true
	}
}

func (m *markedText) masked() string {
	if m.hidden == nil {
		return m.text
	}
	var out strings.Builder
	for i := range len(m.text) {
		switch {
		case !m.hidden[i]:
			out.WriteByte(m.text[i])
		case i == 0 || !m.hidden[i-1]:
			out.WriteString(Mask)
		}
	}
	return out.String()
}
