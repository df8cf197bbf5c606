package redact

import "strings"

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
