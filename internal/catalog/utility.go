package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Utility is a tool of ours that gives a model a server's resources or prompts.
type Utility struct {
	listing.Tool
	forPrompts bool
	required   func(utilityArgs) string
	run        func(context.Context, Send, utilityArgs) (content []json.RawMessage, err error)
}

// Send makes one request of the server. Its error is a *jsonrpc.Error if the server refused.
type Send func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)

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

// Bind checks the arguments, and returns the work that makes the tool's result.
func (u *Utility) Bind(arguments json.RawMessage) (func(context.Context, Send) (json.RawMessage, error), error) {
	var args utilityArgs
	if arguments == nil {
		arguments = json.RawMessage("{}")
	}
	// Keys match exactly, so that a second "URI" cannot replace the "uri" that was approved.
	_, err := fastjson.Parse(arguments, &args, fastjson.DontMatchCaseInsensitiveStructFields)
	lacksRequired := u.required != nil && u.required(args) == ""
	if err != nil || lacksRequired {
		return nil, fmt.Errorf("the arguments of %s do not match its schema, %s", u.Name, u.InputSchema)
	}
	return func(ctx context.Context, send Send) (json.RawMessage, error) {
		content, err := u.run(ctx, send, args)
		if err != nil {
			return nil, err
		}
		return rawjson.Object{"content": rawjson.Array(content...)}.Encode(), nil
	}, nil
}

// onePage fetches the page that the model has asked for, and returns it as the model is to see it.
func onePage(ctx context.Context, send Send, method, cursor string) (rawjson.Object, error) {
	var params json.RawMessage
	if cursor != "" {
		params = rawjson.With(nil, "cursor", rawjson.Quote(cursor))
	}
	page, err := send(ctx, method, params)
	items, _ := jsonrpc.Items(method, page)
	shown := rawjson.Object{jsonrpc.Lookup(method).Items: rawjson.Array(items...)}
	if next := rawjson.TextAt(page, "nextCursor"); next != "" {
		shown["nextCursor"] = rawjson.Quote(next)
	}
	return shown, err
}

func asText(page rawjson.Object) []json.RawMessage {
	return []json.RawMessage{jsonrpc.TextBlock(string(page.Encode()))}
}

// listResources has the templates on the first page. It asks for them last, so that a server that
// mishandles the method does not cost the resources.
func listResources(ctx context.Context, send Send, args utilityArgs) ([]json.RawMessage, error) {
	page, err := onePage(ctx, send, jsonrpc.ListResources, args.Cursor)
	refusal, _ := errors.AsType[*jsonrpc.Error](err)
	hasOnlyTemplates := refusal != nil && refusal.Code == jsonrpc.CodeMethodNotFound
	if err != nil && !hasOnlyTemplates {
		return nil, err
	}
	if args.Cursor != "" {
		return asText(page), nil
	}
	if templates := listTemplates(ctx, send); templates != nil {
		page["resourceTemplates"] = rawjson.Array(templates...)
	}
	return asText(page), nil
}

// listTemplates returns what it can get in a few seconds, since many servers that have resources refuse
// the method, or ignore it.
func listTemplates(ctx context.Context, send Send) (templates []json.RawMessage) {
	const mostBytes, patience = 1 << 20, 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetch := func(params json.RawMessage) (json.RawMessage, error) { return send(ctx, jsonrpc.ListTemplates, params) }
	for page, err := range jsonrpc.Pages(mostBytes, fetch) {
		if err != nil {
			break
		}
		items, _ := jsonrpc.Items(jsonrpc.ListTemplates, page)
		templates = append(templates, items...)
	}
	return templates
}

func listPrompts(ctx context.Context, send Send, args utilityArgs) ([]json.RawMessage, error) {
	page, err := onePage(ctx, send, jsonrpc.ListPrompts, args.Cursor)
	return asText(page), err
}

func readResource(ctx context.Context, send Send, args utilityArgs) (content []json.RawMessage, _ error) {
	result, err := send(ctx, jsonrpc.ReadResource, jsonrpc.URIParams(args.URI))
	for _, resource := range rawjson.ElementsOf(rawjson.Get(result, "contents")) {
		if !rawjson.Absent(resource) {
			content = append(content, rawjson.Object{"type": rawjson.Quote("resource"), "resource": resource}.Encode())
		}
	}
	return content, err
}

func getPrompt(ctx context.Context, send Send, args utilityArgs) (content []json.RawMessage, _ error) {
	arguments := rawjson.Object{}
	for name, value := range args.Arguments {
		switch _, isText := rawjson.Text(value); {
		case isText:
			arguments[name] = value
		case !rawjson.Absent(value): // models often give a number where the protocol wants text, and null for nothing
			arguments[name] = rawjson.Quote(string(value))
		}
	}
	params := rawjson.Object{"name": rawjson.Quote(args.Name), "arguments": arguments.Encode()}
	result, err := send(ctx, jsonrpc.GetPrompt, params.Encode())
	for _, message := range rawjson.ElementsOf(rawjson.Get(result, "messages")) {
		if block := rawjson.Get(message, "content"); !rawjson.Absent(block) {
			content = append(content, jsonrpc.TextBlock("["+rawjson.TextAt(message, "role")+"]"), block)
		}
	}
	return content, err
}
