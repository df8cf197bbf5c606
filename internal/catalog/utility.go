package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// Utility is a tool of ours that gives a model a server's resources or prompts.
type Utility struct {
	listing.Tool
	forPrompts bool
	required   func(utilityArgs) string
	run        func(context.Context, *mcp.ClientSession, utilityArgs) ([]mcp.Content, error)
}

type utilityArgs struct {
	Cursor    string                     `json:"cursor"`
	URI       string                     `json:"uri"`
	Name      string                     `json:"name"`
	Arguments map[string]json.RawMessage `json:"arguments"`
}

const (
	pageSchema = `{"type":"object","properties":{` +
		`"cursor":{"type":"string","description":"The nextCursor of the previous page."}}}`
	resourceSchema = `{"type":"object","properties":{` +
		`"uri":{"type":"string","description":"The resource's URI."}},"required":["uri"]}`
	promptSchema = `{"type":"object","properties":{"name":{"type":"string","description":"The prompt's name."},` +
		`"arguments":{"type":"object","properties":{},"additionalProperties":{"type":"string"}}},"required":["name"]}`
)

func utilityTool(name, schema, description string) listing.Tool {
	return listing.Tool{
		Name: name, Description: description, InputSchema: json.RawMessage(schema),
		Annotations: json.RawMessage(`{"readOnlyHint":true}`),
	}
}

var utilities = []*Utility{
	{
		Tool: utilityTool("list_resources", pageSchema,
			"List this server's resources, a page at a time, and the templates of more."),
		run: listResources,
	},
	{
		Tool:     utilityTool("read_resource", resourceSchema, "Read one of this server's resources."),
		required: func(a utilityArgs) string { return a.URI }, run: readResource,
	},
	{
		Tool:       utilityTool("list_prompts", pageSchema, "List this server's prompts, a page at a time."),
		forPrompts: true, run: listPrompts,
	},
	{
		Tool: utilityTool("get_prompt", promptSchema,
			"Get one of this server's prompts, filled in with its arguments."),
		forPrompts: true, required: func(a utilityArgs) string { return a.Name }, run: getPrompt,
	},
}

// UtilityFor returns the utility of that name, if the server has the capability and no such tool of its own.
func UtilityFor(filters config.Tools, list *listing.Listing, name string) *Utility {
	for _, u := range utilities {
		available := list.Resources && !filters.NoResources
		if u.forPrompts {
			available = list.Prompts && !filters.NoPrompts
		}
		if u.Name == name && available && list.Find(name) == nil {
			return u
		}
	}
	return nil
}

// Bind checks the arguments, and returns the request that fills in result.
func (u *Utility) Bind(
	arguments json.RawMessage, result *mcp.CallToolResult,
) (func(context.Context, *mcp.ClientSession) error, error) {
	var args utilityArgs
	// Keys match exactly, so that a second "URI" cannot replace the "uri" that was approved.
	_, err := fastjson.Parse(arguments, &args, fastjson.DontMatchCaseInsensitiveStructFields)
	lacksRequired := u.required != nil && u.required(args) == ""
	if err != nil || lacksRequired {
		return nil, fmt.Errorf("the arguments of %s do not match its schema, %s", u.Name, u.InputSchema)
	}
	return func(ctx context.Context, session *mcp.ClientSession) (err error) {
		result.Content, err = u.run(ctx, session, args)
		return err
	}, nil
}

// A page is what a listing utility returns.
type page struct {
	NextCursor string                  `json:"nextCursor,omitempty"`
	Prompts    []*mcp.Prompt           `json:"prompts,omitzero"`
	Resources  []*mcp.Resource         `json:"resources,omitzero"`
	Templates  []*mcp.ResourceTemplate `json:"resourceTemplates,omitempty"`
}

func (p page) content() ([]mcp.Content, error) {
	text, err := json.Marshal(p)
	return []mcp.Content{&mcp.TextContent{Text: string(text)}}, err
}

// listResources has the templates on the first page. It asks for them last, so that a server that
// mishandles the method does not cost the resources.
func listResources(ctx context.Context, session *mcp.ClientSession, args utilityArgs) ([]mcp.Content, error) {
	result, err := session.ListResources(ctx, &mcp.ListResourcesParams{Cursor: args.Cursor})
	refusal, _ := errors.AsType[*jsonrpc.Error](err)
	hasOnlyTemplates := refusal != nil && refusal.Code == jsonrpc.CodeMethodNotFound
	if err != nil && !hasOnlyTemplates {
		return nil, err
	}
	listed := page{Resources: []*mcp.Resource{}}
	if args.Cursor == "" {
		listed.Templates = listTemplates(ctx, session)
	}
	if err == nil {
		listed.NextCursor, listed.Resources = result.NextCursor, append(listed.Resources, result.Resources...)
	}
	return listed.content()
}

// listTemplates returns what it can get in a few seconds, since many servers that have resources refuse
// the method, or ignore it.
func listTemplates(ctx context.Context, session *mcp.ClientSession) (templates []*mcp.ResourceTemplate) {
	const maxPages, patience = 10, 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	params := &mcp.ListResourceTemplatesParams{}
	for range maxPages {
		result, err := session.ListResourceTemplates(ctx, params)
		if err != nil {
			break
		}
		templates = append(templates, result.ResourceTemplates...)
		if result.NextCursor == "" || result.NextCursor == params.Cursor {
			break
		}
		params.Cursor = result.NextCursor
	}
	return templates
}

func listPrompts(ctx context.Context, session *mcp.ClientSession, args utilityArgs) ([]mcp.Content, error) {
	result, err := session.ListPrompts(ctx, &mcp.ListPromptsParams{Cursor: args.Cursor})
	if err != nil {
		return nil, err
	}
	return page{NextCursor: result.NextCursor, Prompts: append([]*mcp.Prompt{}, result.Prompts...)}.content()
}

func readResource(ctx context.Context, session *mcp.ClientSession, args utilityArgs) ([]mcp.Content, error) {
	result, err := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: args.URI})
	if err != nil {
		return nil, err
	}
	var content []mcp.Content
	for _, resource := range result.Contents {
		if resource != nil {
			content = append(content, &mcp.EmbeddedResource{Resource: resource})
		}
	}
	return content, nil
}

func getPrompt(ctx context.Context, session *mcp.ClientSession, args utilityArgs) (content []mcp.Content, err error) {
	params := &mcp.GetPromptParams{Name: args.Name, Arguments: map[string]string{}}
	for name, raw := range args.Arguments {
		text := string(raw) // models often give a number where the protocol wants text
		if text == "null" { // and null for what they mean to leave out
			continue
		}
		_ = json.Unmarshal(raw, &text)
		params.Arguments[name] = text
	}
	result, err := session.GetPrompt(ctx, params)
	if err != nil {
		return nil, err
	}
	for _, message := range result.Messages {
		if message != nil && message.Content != nil {
			content = append(content, &mcp.TextContent{Text: "[" + string(message.Role) + "]"}, message.Content)
		}
	}
	return content, nil
}
