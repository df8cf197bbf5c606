// Package render turns a tool call's result or error into text, or text and images, for a model.
//
// The wording of that text is for models, and may change. A program should look at the result, or
// use [errors.Is] and [errors.As] on the error.
package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// StateLostNotice is the sentence that begins the text of a result for which [mcpkeep.StateLost] holds.
const StateLostNotice = "Note: the server has restarted since your previous call to it, " +
	"so anything that it held for you, such as open pages, logins or transactions, is probably gone."

// Renderer renders what calls return. The zero value is ready to use, and saves no files.
// A Renderer is safe for concurrent use.
type Renderer struct {
	// Dir is where images, audio, blobs and the whole of a text that was cut are saved, up to 50 MiB each
	// and 500 for one result, under names made from their content, for the text to refer to. It is created when needed,
	// and the Renderer deletes nothing from it. If it is empty or a file cannot be written, the text says so instead.
	Dir string
	// MaxCharacters caps the text, in runes. A longer one keeps its head and tail, and between them tells the
	// model how to get the rest. Zero or less means 50,000.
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
	d := draft{Renderer: r}
	failed = d.addOutcome(result, err)
	return d.parts()[0].Text, failed
}

// Part is a piece of a rendered result: either text or an image.
type Part struct {
	Text string
	// Image is not base64, and is shared with the result. MIMEType is what its bytes show it to be.
	Image    []byte
	MIMEType string
}

// Parts is [Renderer.Text] for a model that can see. Each image follows the text that describes it.
// There is always a part, and the first is text.
//
// A provider refuses a whole request over one bad image. So only the first 20 that are PNG, JPEG, GIF or WebP,
// and at most 5 MB in base64, are given as images. Others are described and saved, as audio is.
func (r Renderer) Parts(result *mcp.CallToolResult, err error) (parts []Part, failed bool) {
	d := draft{Renderer: r, imagesLeft: maxImages}
	failed = d.addOutcome(result, err)
	return d.parts(), failed
}

func (d *draft) addOutcome(result *mcp.CallToolResult, err error) (failed bool) {
	if err != nil {
		d.add(explain(err))
		return true
	} else if result == nil {
		return false
	}
	if mcpkeep.StateLost(result) {
		d.add(StateLostNotice)
	}
	start := len(d.blocks)
	d.addContent(result.Content...)
	if result.StructuredContent != nil {
		if structured := encode(result.StructuredContent); !repeats(structured, result.Content, d.blocks[start:]) {
			d.add(structured)
		}
	}
	meta := maps.Clone(result.Meta)
	maps.DeleteFunc(meta, func(key string, _ any) bool { return reserved(key) || key == mcpkeep.StateLostKey })
	if len(meta) > 0 {
		d.add("_meta: " + encode(meta))
	}
	return result.IsError
}

func (d *draft) addContent(contents ...mcp.Content) {
	for _, content := range contents {
		switch c := content.(type) {
		case *mcp.TextContent:
			d.add(c.Text)
		case *mcp.ImageContent:
			d.attach("image", c.MIMEType, c.Data)
		case *mcp.AudioContent:
			d.attach("audio", c.MIMEType, c.Data)
		case *mcp.ResourceLink:
			d.add(strings.TrimSpace(fmt.Sprintf("[resource link %s: %s] %s", c.Name, c.URI, c.Description)))
		case *mcp.EmbeddedResource:
			d.addResource(c.Resource)
		case *mcp.ToolResultContent:
			d.addContent(c.Content...)
		case nil:
		default:
			d.add(encode(content))
		}
	}
}

func (d *draft) addResource(resource *mcp.ResourceContents) {
	switch {
	case resource == nil:
	case len(resource.Blob) > 0:
		d.attach("resource "+resource.URI, resource.MIMEType, resource.Blob)
	default:
		d.add(fmt.Sprintf("[resource %s]\n%s", resource.URI, resource.Text))
	}
}

func encode[T any](value T) string {
	encoded, err := rawjson.Encode(value)
	if err != nil {
		return "[content that is not JSON]"
	}
	return string(encoded)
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
func requiredLinks(err error) string {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok || refusal.Code != mcp.CodeURLElicitationRequired {
		return ""
	}
	var data struct {
		Elicitations []struct{ Message, URL string }
	}
	_ = json.Unmarshal(refusal.Data, &data) // what cannot be read adds no line
	var lines strings.Builder
	for _, link := range data.Elicitations {
		if link.URL != "" {
			lines.WriteString("\n" + strings.TrimSpace(link.URL+" "+link.Message))
		}
	}
	return lines.String()
}
