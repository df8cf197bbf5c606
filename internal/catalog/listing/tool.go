package listing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	fastjson "github.com/segmentio/encoding/json"
)

// Limits on one tool.
const (
	maxNameBytes = 512
	maxToolBytes = 1 << 20
	maxNesting   = 256
)

// Tool is one usable tool. Its JSON form is the protocol's.
type Tool struct {
	Name         string          `json:"name"`
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`
	Meta         json.RawMessage `json:"_meta,omitempty"`
	Icons        json.RawMessage `json:"icons,omitempty"`
	Execution    json.RawMessage `json:"execution,omitempty"`

	// ReadOnly is set only by a readOnlyHint of exactly true.
	ReadOnly bool `json:"-"`
	// TaskRequired is set if execution.taskSupport is "required".
	TaskRequired bool `json:"-"`
	// AppOnly is set if _meta.ui.visibility leaves out "model".
	AppOnly bool `json:"-"`
	// Findings lists what looks like prompt injection in the tool's texts.
	Findings []string `json:"-"`
}

// decode matches keys exactly, as the protocol does.
func decode[T any](data []byte, into *T) error {
	_, err := fastjson.Parse(data, into, fastjson.DontMatchCaseInsensitiveStructFields)
	return err
}

func (t *Tool) jsonParts() []*json.RawMessage {
	return []*json.RawMessage{&t.InputSchema, &t.OutputSchema, &t.Annotations, &t.Meta, &t.Icons, &t.Execution}
}

// ParseDefinition reads the JSON form of a Tool that was once listed. It applies no limit of size,
// since escapes may have made the form longer than the server's own.
func ParseDefinition(definition []byte) (Tool, error) {
	var t Tool
	if !json.Valid(definition) {
		return t, errors.New("it is not JSON")
	}
	_, err := t.parse(definition)
	return t, err
}

// parse fills in t, and reports whether it needed mending. The error says why it is unusable.
func (t *Tool) parse(raw []byte) (mended bool, err error) {
	if nestsDeeperThan(maxNesting, raw) {
		return false, fmt.Errorf("nested deeper than the limit of %d levels", maxNesting)
	}
	if decode(raw, t) != nil {
		return false, errors.New("it is not an object, or its name, title or description is not text")
	}
	if t.Name == "" || len(t.Name) > maxNameBytes {
		return false, fmt.Errorf("its name is empty, or longer than the limit of %d bytes", maxNameBytes)
	}
	for _, part := range t.jsonParts() {
		if isNull(*part) {
			*part = nil
		} else if !utf8.Valid(*part) { // a provider would refuse the whole request
			*part = bytes.ToValidUTF8(*part, []byte("\uFFFD"))
		}
	}
	mended = t.mend()
	if t.InputSchema == nil { // older servers leave it out for a tool with no arguments
		t.InputSchema = json.RawMessage(`{"type":"object"}`)
	}
	if !describesAnObject(t.InputSchema) {
		return false, errors.New("its inputSchema is not the JSON Schema of an object")
	}
	t.ReadOnly = string(member(t.Annotations, "readOnlyHint")) == "true"
	t.derive()
	return mended, nil
}

// nestsDeeperThan protects all who recurse into JSON: the decoder, our own code, and the host's encoder.
func nestsDeeperThan(limit int, value []byte) bool {
	openers := bytes.Count(value, []byte("{")) + bytes.Count(value, []byte("["))
	if openers <= limit {
		return false
	}
	depth := 0
	for tokens := fastjson.NewTokenizer(value); depth <= limit && tokens.Next(); {
		switch tokens.Delim {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	return depth > limit
}

// derive fills in the fields that follow from the definition, whether it is live or cached.
func (t *Tool) derive() {
	var taskSupport string
	if decode(member(t.Execution, "taskSupport"), &taskSupport) == nil {
		t.TaskRequired = taskSupport == "required"
	}
	var audience []string
	if decode(member(member(t.Meta, "ui"), "visibility"), &audience) == nil {
		t.AppOnly = audience != nil && !slices.Contains(audience, "model")
	}
	t.Findings = scan(t)
}

// member returns the value of a key, or nil if there is no such key or no object.
func member(object json.RawMessage, key string) json.RawMessage {
	var members map[string]json.RawMessage
	if !isObject(object) || decode(object, &members) != nil {
		return nil
	}
	return members[key]
}

func describesAnObject(inputSchema json.RawMessage) bool {
	var schema struct {
		Type       json.RawMessage            `json:"type"`
		Properties map[string]json.RawMessage `json:"properties"`
		Required   []string                   `json:"required"`
	}
	if decode(inputSchema, &schema) != nil {
		return false
	}
	return schema.Type == nil || bytes.Contains(schema.Type, []byte(`"object"`))
}
