package fit

import (
	"crypto/rand"
	"encoding/json"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file describes what a server asks of a client.

var (
	samplingParams = object(
		need("messages", samplingMessages), need("maxTokens", count), may("systemPrompt", text), may("temperature", number),
		may("stopSequences", texts), may("metadata", anyObject), may("includeContext", contextWanted), requestMeta,
		may("tools", array(object(need("name", text), title, description, icons, meta, may("outputSchema", nothing),
			may("annotations", nothing), may("execution", nothing), fill("inputSchema", objectSchema, `{"type":"object"}`)))),
		may("toolChoice", object(may("mode", oneOf("auto", "none", "required")))), askedAsTask("sampling", "createMessage"),
		may("modelPreferences", object(may("hints", array(object(may("name", text)))),
			may("costPriority", fraction), may("speedPriority", fraction), may("intelligencePriority", fraction))))
	samplingMessage = object(fill("role", role, `"user"`), need("content", samplingContent), meta)
	toolUse         = object(need("id", text), need("name", text), fill("input", anyObject, "{}"), meta)
	toolResult      = object(append([]member{need("toolUseId", text), meta}, toolResultMembers...)...)

	formParams = object(fill("message", text, `""`), may("mode", oneOf("form")), askedAsTask("elicitation", "create"), requestMeta,
		fill("requestedSchema", form, `{"type":"object","properties":{}}`))
	form = object(fill("type", oneOf("object"), `"object"`), may("$schema", text),
		fill("properties", record(field), "{}"), may("required", texts))
	urlParams = object(fill("message", text, `""`), need("url", text), fill("mode", oneOf("url"), `"url"`),
		askedAsTask("elicitation", "create"), requestMeta,
		member{key: "elicitationId", shape: nothing, applies: Client.isModern},
		member{key: "elicitationId", shape: text, applies: hasCoreTasks, fallback: func(json.RawMessage) json.RawMessage {
			return rawjson.Quote(rand.Text())
		}})
	requestMeta = may("_meta", resultMeta)
	otherParams = object(requestMeta)

	fields = map[string]shape{
		"string": object(title, description, may("default", text), may("minLength", count), may("maxLength", count),
			may("format", oneOf("date", "date-time", "email", "uri")), may("enum", texts), may("enumNames", texts), may("oneOf", options)),
		"number":  numberField,
		"integer": numberField,
		"boolean": object(title, description, may("default", boolean)),
		"array": object(title, description, may("default", texts), may("minItems", count), may("maxItems", count),
			need("items", choices)),
	}
	numberField     = object(title, description, may("default", number), may("minimum", number), may("maximum", number))
	options         = array(object(need("const", text), borrow("title", "const")))
	titledChoices   = object(need("anyOf", options))
	untitledChoices = object(need("enum", texts), fill("type", oneOf("string"), `"string"`))
)

// Question returns the params of a server's request for the client, or the refusal that the server should get.
func (c Client) Question(method string, params json.RawMessage) (json.RawMessage, *jsonrpc.Error) {
	if lacking := c.lacks(method, params); lacking != nil {
		return nil, unsupported(lacking)
	}
	params = validUTF8(params)
	var fitted json.RawMessage
	switch {
	case method == jsonrpc.Sample:
		fitted = samplingParams(c, params)
	case method == jsonrpc.Elicit && isURLMode(params):
		fitted = urlParams(c, params)
	case method == jsonrpc.Elicit:
		fitted = formParams(c, params)
		if !keepsRequiredFields(params, fitted) {
			return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the form needs a field of a kind that protocol %s lacks", c.Version)
		}
	default:
		return otherParams(c, params), nil
	}
	if fitted == nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the params of %s are not in the protocol's shape", method)
	}
	return fitted, nil
}

// TakesQuestions reports whether the client can be asked anything.
func (c Client) TakesQuestions() bool {
	return slices.ContainsFunc(jsonrpc.Questions, func(method string) bool { return c.Declares(jsonrpc.Lookup(method).Capability) })
}

// lacks returns the path of a capability that a question needs, and that the client has not declared.
func (c Client) lacks(method string, params json.RawMessage) []string {
	needed := jsonrpc.Lookup(method).Capability
	switch {
	case method == jsonrpc.Elicit && isURLMode(params):
		if !c.opensURLs() {
			return []string{needed, "url"}
		}
	case needed != "" && !c.Declares(needed):
		return []string{needed}
	case method == jsonrpc.Elicit && c.Declares(needed, "url") && !c.Declares(needed, "form"):
		return []string{needed, "form"}
	case method == jsonrpc.Sample && !c.samplesWithTools() && (rawjson.Get(params, "tools") != nil || rawjson.Get(params, "toolChoice") != nil):
		return []string{needed, "tools"}
	}
	return nil
}

func unsupported(capability []string) *jsonrpc.Error {
	name := capability[0]
	if len(capability) > 1 {
		name += "." + capability[1]
	}
	return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "the client does not support %s", name)
}

// missingCapability is how the modern era tells a client what it would have had to declare.
func missingCapability(path []string) *jsonrpc.Error {
	required := json.RawMessage("{}")
	for _, key := range slices.Backward(path) {
		required = rawjson.With(nil, key, required)
	}
	refusal := unsupported(path)
	refusal.Code, refusal.Data = mcp.CodeMissingRequiredClientCapabilities, rawjson.With(nil, "requiredCapabilities", required)
	return refusal
}

func (c Client) opensURLs() bool {
	return c.since(jsonrpc.LastLegacyVersion) && c.Declares("elicitation", "url")
}

func (c Client) samplesWithTools() bool {
	return c.since(jsonrpc.LastLegacyVersion) && c.Declares("sampling", "tools")
}

func isURLMode(params json.RawMessage) bool { return rawjson.TextAt(params, "mode") == "url" }

// inputRequired fits the questions in a modern server's result.
func (c Client) inputRequired(result json.RawMessage) (_ json.RawMessage, err error) {
	each := func(c Client, question json.RawMessage) json.RawMessage {
		method, params := rawjson.TextAt(question, "method"), rawjson.Get(question, "params")
		fitted, refusal := c.Question(method, params)
		switch lacking := c.lacks(method, params); {
		case lacking != nil:
			err = missingCapability(lacking)
		case refusal != nil, !slices.Contains(jsonrpc.Questions, method):
			err = errUnusable
		case !isSame(fitted, params):
			return rawjson.Object{"method": rawjson.Quote(method), "params": fitted}.Encode()
		}
		return question
	}
	result = object(may("inputRequests", record(each)), may("requestState", text), may("_meta", resultMeta))(c, result)
	if err != nil {
		return nil, err
	}
	return result, nil
}

// askedAsTask is the param that a client which has not declared that capability is to do without.
func askedAsTask(capability ...string) member {
	wish, path := object(may("ttl", count)), append([]string{"tasks", "requests"}, capability...)
	return may("task", func(c Client, value json.RawMessage) json.RawMessage {
		if !hasCoreTasks(c) || !c.Declares(path...) {
			return nil
		}
		return wish(c, value)
	})
}

var anyContext, noContext = oneOf("none", "thisServer", "allServers"), oneOf("none")

func contextWanted(c Client, value json.RawMessage) json.RawMessage {
	if c.since(jsonrpc.LastLegacyVersion) && !c.Declares("sampling", "context") {
		return noContext(c, value)
	}
	return anyContext(c, value)
}

// samplingMessages makes a message of each block, for the versions in which a message has only one.
func samplingMessages(c Client, value json.RawMessage) json.RawMessage {
	value = array(samplingMessage)(c, value)
	if value == nil || c.since(jsonrpc.LastLegacyVersion) {
		return value
	}
	var messages []json.RawMessage
	rawjson.Elements(value, func(message []byte) {
		speaker := rawjson.Get(message, "role")
		isSplit := rawjson.Elements(rawjson.Get(message, "content"), func(block []byte) {
			messages = append(messages, rawjson.With(rawjson.With(nil, "role", speaker), "content", block))
		})
		if !isSplit {
			messages = append(messages, message)
		}
	})
	return rawjson.Array(messages...)
}

func samplingContent(c Client, value json.RawMessage) json.RawMessage {
	if isArray(value) {
		return array(samplingBlock)(c, value)
	}
	return samplingBlock(c, value)
}

func samplingBlock(c Client, value json.RawMessage) (fitted json.RawMessage) {
	switch kind := rawjson.TextAt(value, "type"); {
	case kind == "tool_use" && c.samplesWithTools():
		fitted = toolUse(c, value)
	case kind == "tool_result" && c.samplesWithTools():
		fitted = toolResult(c, value)
	case kind != "resource" && kind != "resource_link":
		fitted = block(c, value)
	}
	if fitted != nil {
		return fitted
	}
	return asText(value)
}

// field is one of a form's. Of a choice between types, such as a text or null, it takes the first that a form can have.
func field(c Client, value json.RawMessage) (fitted json.RawMessage) {
	const mostBranches = 8
	fitted = plainField(c, value)
	tried := 0
	try := func(branch []byte) {
		if tried++; fitted == nil && tried <= mostBranches && rawjson.IsObject(branch) {
			fitted = plainField(c, rawjson.Overlay(rawjson.Without(value, "anyOf"), branch))
		}
	}
	rawjson.Elements(rawjson.Get(value, "anyOf"), try)
	rawjson.Elements(rawjson.Get(value, "type"), func(kind []byte) { try(rawjson.With(nil, "type", kind)) })
	if rawjson.Get(value, "type") == nil && (rawjson.Get(value, "enum") != nil || rawjson.Get(value, "oneOf") != nil) {
		try([]byte(`{"type":"string"}`))
	}
	return fitted
}

func plainField(c Client, value json.RawMessage) json.RawMessage {
	kind, isOld := rawjson.TextAt(value, "type"), !c.since(jsonrpc.LastLegacyVersion)
	if fields[kind] == nil || isOld && kind == "array" {
		return nil
	}
	value = fields[kind](c, value)
	if titled := rawjson.Get(value, "oneOf"); isOld && kind == "string" && titled != nil {
		var values, names []json.RawMessage
		rawjson.Elements(titled, func(option []byte) {
			values, names = append(values, rawjson.Get(option, "const")), append(names, rawjson.Get(option, "title"))
		})
		value = rawjson.With(rawjson.Without(value, "oneOf"), "enum", rawjson.Array(values...))
		value = rawjson.With(value, "enumNames", rawjson.Array(names...))
	}
	return value
}

func choices(c Client, value json.RawMessage) json.RawMessage {
	if fitted := titledChoices(c, value); fitted != nil {
		return fitted
	}
	return untitledChoices(c, value)
}

// keepsRequiredFields reports whether the fields that have been left out of a form are all optional.
func keepsRequiredFields(written, fitted json.RawMessage) bool {
	before, after := rawjson.Get(written, "requestedSchema", "properties"), rawjson.Get(fitted, "requestedSchema", "properties")
	if isSame(before, after) {
		return true
	}
	had, has, keeps := rawjson.ObjectOf(before), rawjson.ObjectOf(after), true
	rawjson.Elements(rawjson.Get(fitted, "requestedSchema", "required"), func(quoted []byte) {
		name, _ := rawjson.Text(quoted)
		keeps = keeps && (had[name] == nil || has[name] != nil)
	})
	return keeps
}
