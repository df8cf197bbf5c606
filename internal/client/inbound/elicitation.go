package inbound

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

const (
	maxQuestionBytes = 1 << 20
	// maxFormDepth bounds the schemas that are read, since the cost grows much faster than their depth.
	maxFormDepth = 32
)

func (h *Handler) elicit(ctx context.Context, q question) (json.RawMessage, error) {
	if q.host.Answer != nil {
		return h.relay(ctx, q)
	}
	if q.host.Elicit == nil {
		return nil, unsupported(q.method)
	}
	params, err := readQuestion(q.params)
	if err != nil {
		return nil, err
	}
	form := formOf(params.RequestedSchema) // now, since the host may change what it is given
	resume := q.clock.Begin()
	defer resume()
	answer, err := ask(ctx, h, q, h.Server.Elicitation.Timeout, func(ctx context.Context) (*mcp.ElicitResult, error) {
		return q.host.Elicit(ctx, params)
	})
	timedOut := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
	switch {
	case timedOut:
		answer = &mcp.ElicitResult{Action: "cancel"}
	case err != nil:
		return nil, err
	case answer == nil:
		return nil, errors.New("the host returned no result")
	case answer.Action == "accept" && form != nil:
		if answer, err = complete(*answer, form); err != nil {
			return nil, err
		}
	}
	return guard.Call(func() (json.RawMessage, error) { return rawjson.Encode(answer) })
}

func readQuestion(raw json.RawMessage) (*mcp.ElicitParams, error) {
	if len(raw) > maxQuestionBytes {
		return nil, invalidParams("the question is larger than the limit of %d bytes", maxQuestionBytes)
	}
	params := &mcp.ElicitParams{}
	if json.Unmarshal(raw, params) != nil {
		return nil, invalidParams("the question is malformed")
	}
	isForm := (params.Mode == "" || params.Mode == "form") && params.URL == ""
	isLink := params.Mode == "url" && params.URL != "" && params.RequestedSchema == nil
	if !isForm && !isLink {
		return nil, invalidParams("the question must be a form, or have the mode url and a URL")
	}
	if _, isObject := params.RequestedSchema.(map[string]any); !isObject && params.RequestedSchema != nil {
		return nil, invalidParams("the requested schema is not an object")
	}
	return params, nil
}

// formOf returns nil for a schema that is missing or cannot be read. The server then checks the answer itself.
func formOf(requested any) *jsonschema.Schema {
	var form *jsonschema.Schema
	encoded, err := json.Marshal(requested)
	if err != nil {
		return nil
	}
	_, depth := rawjson.ValueEnd(encoded, 0)
	if depth > maxFormDepth || json.Unmarshal(encoded, &form) != nil {
		return nil
	}
	return form
}

// complete fills in the defaults of the fields that the person left out, and checks the answer.
func complete(answer mcp.ElicitResult, form *jsonschema.Schema) (*mcp.ElicitResult, error) {
	content := map[string]any{}
	for name, field := range form.Properties {
		var value any
		if field != nil && json.Unmarshal(field.Default, &value) == nil && value != nil {
			content[name] = value
		}
	}
	maps.Copy(content, answer.Content)
	wasGiven := answer.Content != nil
	answer.Content = content
	if !wasGiven || refersToSchemas(form) {
		return &answer, nil
	}
	return &answer, guard.Run(func() error {
		resolved, err := form.Resolve(nil)
		if err != nil {
			return nil //nolint:nilerr // the server's own mistake is no reason to discard a person's answer
		}
		if err := resolved.Validate(content); err != nil {
			return invalidParams("the answer does not match the requested schema: %v", err)
		}
		return nil
	})
}

// refersToSchemas reports whether checking an answer could follow a reference, and so recurse for ever.
// The server checks such an answer itself.
func refersToSchemas(form *jsonschema.Schema) bool {
	encoded, err := json.Marshal(form)
	return err != nil || bytes.Contains(encoded, []byte(`"$ref"`)) || bytes.Contains(encoded, []byte(`"$dynamicRef"`))
}
