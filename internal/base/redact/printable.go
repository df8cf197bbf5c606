package redact

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var colorCodes = lazy.Regexp("\x1b\\[[0-9;]*m")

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
	}, colorCodes().ReplaceAllString(text, ""))
}

// Clip cuts text to at most limit characters, and marks the cut.
func Clip(text string, limit int) string {
	count := 0
	for i := range text {
		count++
		if count < limit {
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		if count == limit && i+size < len(text) {
			return text[:i] + "…"
		}
		break
	}
	return text
}
