package listing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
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
		if rawjson.Absent(*part) {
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
	t.ReadOnly = saysReadOnly(t.Annotations)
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
	var execution struct {
		TaskSupport string `json:"taskSupport"`
	}
	t.TaskRequired = decodePart(t.Execution, &execution) && execution.TaskSupport == "required"

	var meta struct {
		UI struct {
			Visibility []string `json:"visibility"`
		} `json:"ui"`
	}
	restricted := decodePart(t.Meta, &meta) && meta.UI.Visibility != nil
	t.AppOnly = restricted && !slices.Contains(meta.UI.Visibility, "model")
	t.Findings = scan(t)
}

// decodePart reports whether a part of a tool is present, and has the shape of into.
func decodePart[T any](part json.RawMessage, into *T) bool {
	return part != nil && decode(part, into) == nil
}

func saysReadOnly(annotations json.RawMessage) bool {
	var hints struct {
		ReadOnly json.RawMessage `json:"readOnlyHint"`
	}
	return decodePart(annotations, &hints) && string(hints.ReadOnly) == "true"
}

func describesAnObject(inputSchema json.RawMessage) bool {
	var schema struct {
		Type       json.RawMessage `json:"type"`
		Properties *struct{}       `json:"properties"` // any object
		Required   []string        `json:"required"`
	}
	if !decodePart(inputSchema, &schema) {
		return false
	}
	return schema.Type == nil || bytes.Contains(schema.Type, []byte(`"object"`))
}
