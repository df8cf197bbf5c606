package fit

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file describes what a server says of itself, and the items of its lists.

const (
	unnamed = `{"name":"","version":""}`
	// noTime stands for a time that a server should have given.
	noTime = `"1970-01-01T00:00:00Z"`
)

var (
	title       = may("title", text)
	description = may("description", text)
	icons       = may("icons", array(object(
		need("src", text), may("mimeType", text), may("sizes", oneOrMore(text)), may("theme", oneOf("dark", "light")))))

	implementation = object(fill("name", text, `""`), fill("version", text, `""`), title, description, icons, may("websiteUrl", text))
	resultMeta     = object(
		may(mcp.MetaKeyServerInfo, implementation), may(jsonrpc.RelatedTaskKey, object(need("taskId", text))),
		may("progressToken", when(func(value []byte) bool { return isText(value) || count(Client{}, value) != nil })))

	changing     = object(may("listChanged", boolean), may("subscribe", boolean))
	capabilities = object(
		may("tools", changing), may("prompts", changing), may("resources", changing),
		may("logging", anyObject), may("completions", anyObject),
		may("experimental", record(anyObject)), may("extensions", record(anyObject)),
		may("tasks", object(may("list", anyObject), may("cancel", anyObject),
			may("requests", object(may("tools", object(may("call", anyObject))))))))

	resource = object(need("uri", text), borrow("name", "uri"), title, description,
		may("mimeType", text), may("size", count), icons, annotations, meta)
	template = object(need("uriTemplate", text), borrow("name", "uriTemplate"), title, description,
		may("mimeType", text), icons, annotations, meta)
	prompt = object(need("name", text), title, description, icons, meta,
		may("arguments", array(object(need("name", text), title, description, may("required", boolean)))))

	tool = object(need("name", text), title, description, icons, meta,
		fill("inputSchema", objectSchema, `{"type":"object"}`), may("outputSchema", outputSchema),
		may("execution", object(may("taskSupport", oneOf("forbidden", "optional", "required")))),
		may("annotations", object(title, may("readOnlyHint", boolean), may("destructiveHint", boolean),
			may("idempotentHint", boolean), may("openWorldHint", boolean))))
	objectSchema = object(fill("type", oneOf("object"), `"object"`), may("$schema", text),
		may("properties", record(property)), may("required", texts))

	taskMembers = []member{
		need("taskId", text), need("status", oneOf("working", "input_required", "completed", "failed", "cancelled")),
		fill("createdAt", text, noTime), fill("lastUpdatedAt", text, noTime), may("statusMessage", text),
		fill("ttl", lifetime, "null"), may("pollInterval", count),
	}
	task        = object(append([]member{meta}, taskMembers...)...)
	createdTask = object(need("task", task), may("_meta", resultMeta))
)

// hasCoreTasks holds for the one version whose own text defines tasks.
func hasCoreTasks(c Client) bool { return c.Version == jsonrpc.LastLegacyVersion }

func lifetime(c Client, value json.RawMessage) json.RawMessage {
	if rawjson.Absent(value) {
		return value
	}
	return count(c, value)
}

// property spells out the schemas true and false, since the legacy era takes only objects.
func property(c Client, value json.RawMessage) json.RawMessage {
	switch {
	case rawjson.IsObject(value), c.isModern() && isBoolean(value):
		return value
	case string(value) == "false":
		return json.RawMessage(`{"not":{}}`)
	}
	return json.RawMessage("{}")
}

// outputSchema leaves out one that a client could not use. The tool's results then pass unchecked.
func outputSchema(c Client, value json.RawMessage) json.RawMessage {
	isOfAnObject := rawjson.TextAt(value, "type") == "object"
	if !rawjson.IsObject(value) || !isOfAnObject && !c.isModern() {
		return nil
	}
	if isOfAnObject {
		value = objectSchema(c, value)
	}
	if rawjson.Get(value, "$id") != nil { // clients keep validators by it, and would use another tool's
		value = rawjson.Without(value, "$id")
	}
	if kind := rawjson.TextAt(value, "type"); kind == "" || isOfAnObject {
		value = admitNotice(value)
	}
	if !compiles(value) {
		return nil
	}
	return value
}
