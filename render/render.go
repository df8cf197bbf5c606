// Package render turns a tool call's result or error into text for a model.
//
// The wording of that text is for models, and may change. A program should look at the result, or
// use [errors.Is] and [errors.As] on the error.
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

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const defaultMaxCharacters = 2_000_000

// StateLostNotice is the sentence that begins the text of a result for which [mcpkeep.StateLost] holds.
const StateLostNotice = "Note: the server has restarted since your previous call to it, " +
	"so anything that it held for you, such as open pages, logins or transactions, is probably gone."

// Renderer renders what calls return. The zero value is ready to use, and saves no files.
// A Renderer is safe for concurrent use.
type Renderer struct {
	// Dir is where images, audio and blobs of up to 50 MiB each are saved, under names made from
	// their content, for the text to refer to. It is created when needed, and nothing is ever
	// deleted from it. If it is empty or a file cannot be written, the text says so instead.
	Dir string
	// MaxCharacters caps the text, in runes, keeping its head and tail. Zero or less means 2,000,000.
	MaxCharacters int
}

// Text renders what [mcpkeep.Supervisor.Call] returned. The text is never empty, and failed is set
// for an error and for a result with IsError.
//
// An error's text says whether making the call again is safe, and when. A result's is its blocks,
// then its structured content unless that repeats them, then the _meta entries that the protocol
// does not reserve. Unicode tag characters are removed. A result is neither changed nor searched
// for secrets.
func (r Renderer) Text(result *mcp.CallToolResult, err error) (text string, failed bool) {
	if err != nil {
		return r.finish(explain(err)), true
	} else if result == nil {
		return r.finish(""), false
	}
	blocks := r.blocks(result.Content)
	if result.StructuredContent != nil {
		if structured := encode(result.StructuredContent); !repeats(structured, result.Content, blocks) {
			blocks = append(blocks, structured)
		}
	}
	meta := maps.Clone(result.Meta)
	maps.DeleteFunc(meta, func(key string, _ any) bool { return reserved(key) || key == mcpkeep.StateLostKey })
	if len(meta) > 0 {
		blocks = append(blocks, "_meta: "+encode(meta))
	}
	if mcpkeep.StateLost(result) {
		blocks = slices.Insert(blocks, 0, StateLostNotice)
	}
	return r.finish(strings.Join(blocks, "\n")), result.IsError
}

func (r Renderer) blocks(contents []mcp.Content) (blocks []string) {
	for _, content := range contents {
		if block := r.block(content); block != "" {
			blocks = append(blocks, block)
		}
	}
	return blocks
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
		} else if len(c.Resource.Blob) > 0 {
			return r.attachment("resource "+c.Resource.URI, c.Resource.MIMEType, c.Resource.Blob)
		}
		return fmt.Sprintf("[resource %s]\n%s", c.Resource.URI, c.Resource.Text)
	case *mcp.ToolResultContent:
		return strings.Join(r.blocks(c.Content), "\n")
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

// repeats reports whether the blocks already say all that the structured content does. It, or the
// one value that many servers wrap in an object, may be a block's text or a copy of the content.
func repeats(structured string, content []mcp.Content, blocks []string) bool {
	whole, ok := decode(structured)
	if ok && whole == nil { // many servers send null for none
		return len(blocks) > 0
	}
	forms := []any{whole}
	if wrapper, ok := whole.(map[string]any); ok && len(wrapper) == 1 {
		forms = slices.AppendSeq(forms, maps.Values(wrapper))
	}
	if list, ok := forms[len(forms)-1].([]any); ok && len(list) > 0 && len(list) == len(content) {
		if copied, _ := decode(encode(content)); reflect.DeepEqual(copied, list) {
			return true
		}
	}
	return slices.ContainsFunc(blocks, func(block string) bool {
		parsed, isJSON := decode(block)
		return slices.ContainsFunc(forms, func(form any) bool {
			return reflect.DeepEqual(form, block) || isJSON && reflect.DeepEqual(form, parsed)
		})
	})
}

// reserved reports whether a _meta key belongs to the protocol rather than to the tool. Its versions
// reserve both io.modelcontextprotocol/ and modelcontextprotocol.io/, but not com.example.mcp/.
func reserved(key string) bool {
	prefix, _, prefixed := strings.Cut(key, "/")
	if !prefixed {
		return slices.Contains([]string{"progressToken", "traceparent", "tracestate", "baggage"}, key)
	}
	labels := strings.Split(prefix, ".")
	labels = labels[:max(len(labels)-1, min(len(labels), 2))]
	return slices.Contains(labels, "modelcontextprotocol") || slices.Contains(labels, "mcp")
}

func explain(err error) string {
	text := "Error: " + err.Error() + "\n"
	detail := &mcpkeep.Error{}
	errors.As(err, &detail)
	when := ""
	if wait := time.Until(detail.NextAttempt); wait > 0 {
		when = fmt.Sprintf(", in %s", (wait + time.Second - 1).Truncate(time.Second))
	}
	if links := requiredLinks(err); links != "" {
		return text + "The user must first open this in a browser; then make the call again:" + links
	}
	// Only ErrNotSent proves that nothing ran. An unreadable reply, or the host's own error, does not.
	if unknown := errors.Is(err, mcpkeep.ErrOutcomeUnknown); unknown || !errors.Is(err, mcpkeep.ErrNotSent) {
		if _, answered := errors.AsType[*jsonrpc.Error](err); answered && !unknown {
			return text + "The server answered with this error, and the same call is likely to fail again. " +
				"Unless the error says that nothing was done, check before repeating it."
		}
		return text + "The call may have run. Check its effect before making it again" + when + "."
	}
	text += "The call did not run. "
	switch detail.Cause {
	case fault.NotApproved, fault.Withheld, fault.UnknownTool, fault.UnknownName,
		fault.Disabled, fault.InvalidConfig, fault.Removed, fault.Closed:
		return text + "Do not make it again."
	case fault.LoginNeeded, fault.Unauthorized, fault.InsufficientScope, fault.Forbidden:
		return text + "It will fail again until the user has logged in or been given access."
	case fault.BadArguments, fault.Rejected, fault.TooLarge:
		return text + "It is safe to make again, with other arguments."
	}
	return text + "It is safe to make again" + when + "."
}

// requiredLinks returns a line for each address in a server's error that asks for a visit, or "".
func requiredLinks(err error) (lines string) {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok || refusal.Code != mcp.CodeURLElicitationRequired {
		return ""
	}
	var data struct {
		Elicitations []struct{ Message, URL string }
	}
	_ = json.Unmarshal(refusal.Data, &data) // what cannot be read adds no line
	for _, link := range data.Elicitations {
		if link.URL != "" {
			lines += "\n" + strings.TrimSpace(link.URL+" "+link.Message)
		}
	}
	return lines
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
	kept := limit - len(fmt.Sprintf(format, length))
	if kept <= 0 {
		return text[:offset(text, limit)]
	}
	return text[:offset(text, kept-kept/2)] + fmt.Sprintf(format, length-kept) + text[offset(text, length-kept/2):]
}

// offset returns where the character with that index begins.
func offset(text string, index int) int {
	for i := range text {
		if index--; index < 0 {
			return i
		}
	}
	return len(text)
}
