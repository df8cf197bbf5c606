package listing

import (
	"encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// WithoutTags returns t with no tag characters in the texts that [Tool.Findings] covers. It keeps its findings,
// and its Name, which is how its server knows it. Pins and digests are for t itself.
func (t *Tool) WithoutTags() *Tool {
	if len(t.Findings) == 0 { // a tag would be one
		return t
	}
	clean := *t
	clean.Title, clean.Description = redact.WithoutTags(t.Title), redact.WithoutTags(t.Description)
	for _, part := range []*json.RawMessage{&clean.InputSchema, &clean.OutputSchema, &clean.Annotations} {
		*part = redact.JSONWithoutTags(*part)
	}
	return &clean
}
