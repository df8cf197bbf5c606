package fit

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/result"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file describes what a model is given: blocks of content, and the results that hold them.

var (
	meta        = may("_meta", anyObject)
	role        = oneOf("user", "assistant")
	annotations = may("annotations", object(may("audience", array(role)), may("priority", fraction), may("lastModified", instant)))

	textContents = object(need("text", text), fill("uri", text, `""`), may("mimeType", text), meta)
	blobContents = object(need("blob", text), fill("uri", text, `""`), may("mimeType", text), may("text", nothing), meta)

	textBlock     = object(need("text", text), fill("type", oneOf("text"), `"text"`), annotations, meta)
	mediaBlock    = object(need("data", text), fill("mimeType", text, `"application/octet-stream"`), annotations, meta)
	resourceBlock = object(need("resource", resourceContents), annotations, meta)

	promptMessage = object(fill("role", role, `"user"`), need("content", block))
	completion    = object(fill("values", firstHundred, "[]"), may("total", count), may("hasMore", boolean))

	toolResultMembers = []member{
		fill("content", blocks, "[]"), may("structuredContent", structuredContent), may("isError", verdict),
	}
	someBlocks = oneOrMore(block)
)

func resourceContents(c Client, value json.RawMessage) json.RawMessage {
	if fitted := textContents(c, value); fitted != nil {
		return fitted
	}
	return blobContents(c, value)
}

func blocks(c Client, value json.RawMessage) json.RawMessage {
	if rawjson.Absent(value) {
		return nil
	}
	return someBlocks(c, value)
}

// block makes text of what the client's version has no block for, so that its model still learns of it.
func block(c Client, value json.RawMessage) (fitted json.RawMessage) {
	kind := rawjson.TextAt(value, "type")
	switch {
	case kind == "text", kind == "":
		fitted = textBlock(c, value)
	case kind == "image", kind == "audio" && c.since(jsonrpc.SecondVersion):
		fitted = mediaBlock(c, value)
	case kind == "resource":
		fitted = resourceBlock(c, value)
	case kind == "resource_link" && c.since(jsonrpc.ThirdVersion):
		fitted = resource(c, value)
	}
	if fitted != nil {
		return fitted
	}
	return asText(value)
}

func asText(value json.RawMessage) json.RawMessage {
	if isEmpty(value) || rawjson.IsObject(value) && len(rawjson.Inside(value)) == 0 {
		return nil
	}
	at := func(key string) string { return rawjson.TextAt(value, key) }
	words, isWords := rawjson.Text(value)
	switch kind := at("type"); {
	case isWords:
	case kind == "resource_link" && at("uri") != "":
		words = strings.TrimSpace(fmt.Sprintf("[resource link %s: %s] %s", at("name"), at("uri"), at("description")))
	case (kind == "audio" || kind == "image") && at("data") != "":
		words = fmt.Sprintf("[%s of type %.100q, which this client cannot be sent]", kind, at("mimeType"))
	default:
		words = string(value)
	}
	return jsonrpc.TextBlock(words)
}

// structuredContent can be any value only in the modern era.
func structuredContent(c Client, value json.RawMessage) json.RawMessage {
	if c.isModern() {
		return value
	}
	return anyObject(c, value)
}

// withReadableContent repeats structured content as text, if the client would otherwise be given nothing of it.
func (c Client) withReadableContent(whole, content, structured json.RawMessage) json.RawMessage {
	isRead := c.since(jsonrpc.ThirdVersion) && structuredContent(c, structured) != nil
	if isRead || !isEmpty(content) {
		return whole
	}
	return rawjson.With(whole, "content", rawjson.Array(jsonrpc.TextBlock(string(structured))))
}

// verdict reads isError as the library does, since leaving out an odd one would turn a failure into a success.
func verdict(_ Client, value json.RawMessage) json.RawMessage {
	switch {
	case isBoolean(value):
		return value
	case result.IsError(rawjson.With(nil, "isError", value)):
		return json.RawMessage("true")
	}
	return nil
}

// firstHundred is as many values as a completion may have.
func firstHundred(c Client, value json.RawMessage) json.RawMessage {
	const most = 100
	var values []json.RawMessage
	value = texts(c, value)
	rawjson.Elements(value, func(each []byte) {
		if len(values) <= most {
			values = append(values, each)
		}
	})
	if len(values) <= most {
		return value
	}
	return rawjson.Array(values[:most]...)
}
