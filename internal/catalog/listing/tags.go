package listing

import (
	"encoding/json"
	"regexp"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// WithoutTags returns t with no tag characters in the texts that [Tool.Findings] covers. It keeps its findings,
// and its Name, which is how its server knows it. Pins and digests are for t itself.
func (t *Tool) WithoutTags() *Tool {
	if len(t.Findings) == 0 { // a tag would be one
		return t
	}
	clean := *t
	clean.Title, clean.Description = redact.WithoutTags(t.Title), redact.WithoutTags(t.Description)
	for _, part := range []*json.RawMessage{&clean.InputSchema, &clean.OutputSchema, &clean.Annotations} {
		*part = jsonString.ReplaceAllFunc(*part, stringWithoutTags)
	}
	return &clean
}

// stringWithoutTags decodes first, since a tag may be written as two escapes.
func stringWithoutTags(quoted []byte) []byte {
	var text string
	if json.Unmarshal(quoted, &text) != nil {
		return quoted
	}
	if clean := redact.WithoutTags(text); clean != text {
		quoted, _ = json.Marshal(clean) // it is a string
	}
	return quoted
}
