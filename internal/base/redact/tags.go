package redact

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// WithoutTags removes Unicode's tag characters, which a model reads as ASCII and a person does not see.
// Text that has any is also made valid UTF-8, so that stray bytes on each side of one cannot join to form another.
func WithoutTags(text string) string {
	const firstTag, lastTag, firstBytes = 0xE0000, 0xE007F, "\xf3\xa0"
	if !strings.Contains(text, firstBytes) {
		return text
	}
	return strings.Map(func(r rune) rune {
		if r >= firstTag && r <= lastTag {
			return -1
		}
		return r
	}, text)
}

var (
	jsonString = lazy.Regexp(`"(?:[^"\\]|\\.)*"`)
	// tagInJSON matches how a tag begins, as it is and as the first of two escapes.
	tagInJSON = [][]byte{[]byte("\xf3\xa0"), []byte(`\udb40`), []byte(`\uDB40`), []byte(`\uDb40`), []byte(`\udB40`)}
)

// JSONWithoutTags is WithoutTags for each string in a JSON text. It returns value itself if that has none.
func JSONWithoutTags(value []byte) []byte {
	if !slices.ContainsFunc(tagInJSON, func(start []byte) bool { return bytes.Contains(value, start) }) {
		return value
	}
	return jsonString().ReplaceAllFunc(value, func(quoted []byte) []byte {
		var text string
		if json.Unmarshal(quoted, &text) != nil {
			return quoted
		}
		if clean := WithoutTags(text); clean != text {
			quoted, _ = json.Marshal(clean) // it is a string
		}
		return quoted
	})
}
