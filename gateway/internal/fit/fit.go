// Package fit makes what a server wrote valid in the version that one client agreed to, and keeps it within the
// capabilities that the client declared. A strict client rejects a whole message for one odd member.
//
// What is valid already passes as it was written, and is not copied. Members that the protocol does not define stay.
// Of the rest, what can be said in the client's version is translated, and what cannot is left out or refused.
// Every input must be valid JSON.
package fit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Client is what one client can take.
type Client struct {
	Version      string
	Capabilities json.RawMessage
}

func (c Client) isModern() bool { return c.Version == jsonrpc.ModernVersion }

// since relies on versions being dates.
func (c Client) since(version string) bool { return c.Version >= version }

// Declares reports whether the client has the capability at that path.
func (c Client) Declares(path ...string) bool {
	return rawjson.IsSet(rawjson.Get(c.Capabilities, path...))
}

// Request is what decides the shape of a result.
type Request struct {
	Method string
	// AsksForTask is set if a legacy request has the param task.
	AsksForTask bool
}

// resultMembers has those of each method's result, in every version.
var resultMembers = map[string][]member{
	jsonrpc.Initialize: {fill("capabilities", capabilities, "{}"), fill("serverInfo", implementation, unnamed), may("instructions", text)},
	jsonrpc.Discover:   {fill("capabilities", capabilities, "{}"), may("instructions", text)},

	jsonrpc.ListTools:     page(jsonrpc.ListTools, tool),
	jsonrpc.ListPrompts:   page(jsonrpc.ListPrompts, prompt),
	jsonrpc.ListResources: page(jsonrpc.ListResources, resource),
	jsonrpc.ListTemplates: page(jsonrpc.ListTemplates, template),
	jsonrpc.ListTasks:     page(jsonrpc.ListTasks, task),

	jsonrpc.CallTool:     toolResultMembers,
	jsonrpc.GetPrompt:    {fill("messages", array(promptMessage), "[]"), may("description", text)},
	jsonrpc.ReadResource: {need("contents", oneOrMore(resourceContents))},
	jsonrpc.Complete:     {fill("completion", completion, `{"values":[]}`)},

	jsonrpc.GetTask:    onlyIf(hasCoreTasks, taskMembers),
	jsonrpc.CancelTask: onlyIf(hasCoreTasks, taskMembers),
	"":                 nil, // any other
}

func page(method string, item shape) []member {
	return []member{fill(jsonrpc.Lookup(method).Items, array(item), "[]"), may("nextCursor", text)}
}

// results adds to each method's members those that the table of methods calls for.
var results = func() map[string]shape {
	all := map[string]shape{}
	for method, own := range resultMembers {
		modern := []member{fill("resultType", text, `"complete"`)}
		if jsonrpc.Lookup(method).Cacheable {
			modern = append(modern, fill("ttlMs", count, "0"), fill("cacheScope", oneOf("private", "public"), `"private"`))
		}
		all[method] = object(slices.Concat(own, onlyIf(Client.isModern, modern), []member{may("_meta", resultMeta)})...)
	}
	return all
}()

var errUnusable = errors.New("the server's result is not in the protocol's shape")

// Result returns a result for the client. An error that is a [*jsonrpc.Error] is fit to be the response.
func (c Client) Result(r Request, result json.RawMessage) (json.RawMessage, error) {
	result = validUTF8(result)
	describesTheServer := jsonrpc.Lookup(r.Method).Items != "" || r.Method == jsonrpc.Initialize || r.Method == jsonrpc.Discover
	if describesTheServer { // which a client hands to its model, and no person reads whole
		result = redact.JSONWithoutTags(result)
	}
	fit, known := results[r.Method]
	if !known {
		fit = results[""]
	}
	var kind, started, blocks, structured []byte
	mayAsk := jsonrpc.Lookup(r.Method).MayAsk
	if !mayAsk && rawjson.Absent(result) {
		result = json.RawMessage("{}")
	}
	if mayAsk {
		rawjson.Members(result, func(key, value []byte) {
			switch string(key) {
			case "resultType":
				kind = value
			case "task":
				started = rawjson.Get(value, "taskId")
			case "content":
				blocks = value
			case "structuredContent":
				structured = value
			}
		})
	}
	hasOutcome := !isEmpty(blocks) || !rawjson.Absent(structured)
	switch {
	case c.isModern() && string(kind) == `"input_required"`:
		return c.inputRequired(result)
	case c.isModern() && string(kind) == `"task"` && c.Declares("extensions", jsonrpc.TasksExtension):
		return result, nil
	case started != nil && r.AsksForTask && hasCoreTasks(c):
		fit = createdTask
	case string(kind) == `"task"`, started != nil && !hasOutcome:
		return nil, errors.New("the server has begun a task, which this client did not ask for and cannot follow")
	case isText(kind) && string(kind) != `"complete"` && !hasOutcome: // which must not pass for an empty success
		return nil, fmt.Errorf("the server's result is of the type %.100s, which this client cannot take", kind)
	case r.Method == jsonrpc.GetTaskResult && rawjson.Get(result, "content") != nil:
		return c.Result(Request{Method: jsonrpc.CallTool}, result)
	case r.Method == jsonrpc.CallTool && !rawjson.Absent(structured):
		result = c.withReadableContent(result, blocks, structured)
	}
	if result = fit(c, result); result == nil {
		return nil, errUnusable
	}
	return result, nil
}

var notifications = map[string]shape{
	jsonrpc.LogMessage: object(
		fill("level", oneOf(jsonrpc.LogLevels...), `"info"`), fill("data", anything, `""`), may("logger", text), meta),
	jsonrpc.Progress: object(
		need("progressToken", anything), fill("progress", number, "0"), may("total", number), may("message", text), meta),
	jsonrpc.ResourceUpdated:     object(need("uri", text), meta),
	jsonrpc.TaskStatus:          task,
	jsonrpc.ElicitationComplete: object(need("elicitationId", text), meta),
}

var anyParams = object(meta)

// Notification returns a notification's params for the client, and false if it must not be sent. They may be nil.
func (c Client) Notification(method string, params json.RawMessage) (_ json.RawMessage, ok bool) {
	about := jsonrpc.Lookup(method)
	if !c.since(about.Since) || about.LegacyOnly && c.isModern() || method == jsonrpc.ElicitationComplete && !c.opensURLs() {
		return nil, false
	}
	params = validUTF8(params)
	if fit, known := notifications[method]; known {
		params = fit(c, params)
		return params, params != nil
	}
	return anyParams(c, params), true
}

func validUTF8(value json.RawMessage) json.RawMessage {
	if utf8.Valid(value) {
		return value
	}
	return bytes.ToValidUTF8(value, []byte("\uFFFD"))
}
