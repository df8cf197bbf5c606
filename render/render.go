// Package render turns a tool call's result or error into text for a model.
package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/fault"
)

const defaultMaxCharacters = 2_000_000

// Renderer renders results. The zero value saves no files.
type Renderer struct {
	// Dir is where images, audio and blobs of up to 50 MiB each are saved, under names made from
	// their content. Empty only describes them. Nothing is ever deleted from it.
	Dir string
	// MaxCharacters caps the text, keeping its head and tail. Zero means 2,000,000.
	MaxCharacters int
}

// Text renders what a call returned. failed is set for an error, and for a result with IsError.
// An error's text says whether making the call again is safe, and when.
func (r Renderer) Text(result *mcp.CallToolResult, err error) (text string, failed bool) {
	if err != nil {
		return r.finish(explain(err)), true
	} else if result == nil {
		return r.finish(""), false
	}
	var blocks []string
	for _, content := range result.Content {
		if block := r.block(content); block != "" {
			blocks = append(blocks, block)
		}
	}
	if structured := result.StructuredContent; structured != nil && !repeats(structured, blocks) {
		blocks = append(blocks, encode(structured))
	}
	meta := maps.Clone(result.Meta)
	if maps.DeleteFunc(meta, func(key string, _ any) bool { return reserved(key) }); len(meta) > 0 {
		blocks = append(blocks, "_meta: "+encode(meta))
	}
	return r.finish(strings.Join(blocks, "\n")), result.IsError
}

func (r Renderer) block(content mcp.Content) string {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ImageContent:
		return r.attachment("image", c.MIMEType, c.Data)
	case *mcp.AudioContent:
		return r.attachment("audio", c.MIMEType, c.Data)
	case *mcp.ResourceLink:
		return strings.TrimSpace(fmt.Sprintf("[resource link %s: %s] %s", c.Name, c.URI, c.Description))
	case *mcp.EmbeddedResource:
		if c.Resource == nil {
			return ""
		} else if c.Resource.Blob != nil {
			return r.attachment("resource "+c.Resource.URI, c.Resource.MIMEType, c.Resource.Blob)
		}
		return fmt.Sprintf("[resource %s]\n%s", c.Resource.URI, c.Resource.Text)
	case nil:
		return ""
	}
	return encode(content)
}

func encode[T any](value T) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "[content that is not JSON]"
	}
	return strings.TrimSpace(b.String())
}

func decode(text string) (value any, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	ok = json.Valid([]byte(text)) && decoder.Decode(&value) == nil
	return value, ok
}

// repeats reports whether the text already says all that the structured content does: as JSON, or
// as the one value that many servers wrap in an object.
func repeats(structured any, blocks []string) bool {
	whole, _ := decode(encode(structured))
	forms := []any{whole}
	if wrapper, ok := whole.(map[string]any); ok && len(wrapper) == 1 {
		forms = slices.AppendSeq(forms, maps.Values(wrapper))
	}
	return slices.ContainsFunc(blocks, func(block string) bool {
		parsed, isJSON := decode(block)
		return slices.ContainsFunc(forms, func(form any) bool {
			return reflect.DeepEqual(form, block) || isJSON && reflect.DeepEqual(form, parsed)
		})
	})
}

// reserved reports whether a _meta key belongs to the protocol rather than to the tool.
func reserved(key string) bool {
	prefix, _, prefixed := strings.Cut(key, "/")
	labels := strings.Split(prefix, ".")
	return prefixed && (slices.Contains(labels, "modelcontextprotocol") || slices.Contains(labels, "mcp")) ||
		slices.Contains([]string{"progressToken", "traceparent", "tracestate", "baggage"}, key)
}

func explain(err error) string {
	text := "Error: " + err.Error() + "\n"
	detail := &mcpkeep.Error{}
	errors.As(err, &detail)
	switch {
	case errors.Is(err, mcpkeep.ErrOutcomeUnknown):
		return text + "The call may have run. Check its effect before making it again."
	case !errors.Is(err, mcpkeep.ErrNotSent):
		return text + "The server answered with this error. The same call is likely to fail again."
	}
	text += "The call did not run. "
	switch detail.Cause {
	case fault.NotApproved, fault.UnknownTool, fault.UnknownName, fault.Disabled, fault.InvalidConfig, fault.Removed, fault.Closed:
		return text + "Do not make it again."
	case fault.LoginNeeded, fault.Unauthorized, fault.InsufficientScope, fault.Forbidden:
		return text + "It will fail again until the user has logged in or been given access."
	case fault.BadArguments, fault.Rejected, fault.TooLarge:
		return text + "It is safe to make again, with other arguments."
	}
	if wait := time.Until(detail.NextAttempt); wait > 0 {
		return text + fmt.Sprintf("It is safe to make again, in %s.", (wait+time.Second-1).Truncate(time.Second))
	}
	return text + "It is safe to make again."
}

// finish removes Unicode tag characters, which a model reads and a person does not see, and caps the length.
func (r Renderer) finish(text string) string {
	const firstTag, lastTag = 0xE0000, 0xE007F
	text = cmp.Or(strings.Map(func(c rune) rune {
		if c >= firstTag && c <= lastTag {
			return -1
		}
		return c
	}, text), "(no content)")
	limit := cmp.Or(max(r.MaxCharacters, 0), defaultMaxCharacters)
	length := utf8.RuneCountInString(text)
	if length <= limit {
		return text
	}
	const format = "\n[%d characters left out]\n"
	characters := []rune(text)
	kept := limit - len(fmt.Sprintf(format, length))
	if kept <= 0 {
		return string(characters[:limit])
	}
	return string(characters[:kept-kept/2]) + fmt.Sprintf(format, length-kept) + string(characters[length-kept/2:])
}
