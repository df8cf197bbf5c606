package config

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Setting is a key of the native format, such as "retry.delay", and its value. Times are in seconds.
type Setting struct {
	Key string
	// Value is JSON, in a form that the key accepts, except that secrets are masked.
	Value json.RawMessage
	// Default is set if the value is the one that a bare entry of this kind would have.
	Default bool
}

// Settings returns the effective values of s, in a fixed order, with secrets masked.
// Keys that have no value are left out.
func (s Server) Settings() []Setting {
	bare := Server{URL: s.URL, Transport: s.Transport, OAuth: &OAuth{}}.WithDefaults()
	bare.URL, bare.Transport = "", ""
	defaults := nativeKeys(&bare, bare.OAuth, new(authAuto))
	s = s.WithDefaults().masked()
	if s.KeepaliveInterval > 0 {
		s.KeepaliveInterval = max(s.KeepaliveInterval, timing.KeepaliveFloor)
	}
	var settings []Setting
	for i, k := range s.keys() {
		if shown := k.show(); shown != nil {
			settings = append(settings, Setting{k.name, shown, slices.Equal(shown, defaults[i].show())})
		}
	}
	return settings
}

func (s Server) keys() []key { return nativeKeys(&s, cmp.Or(s.OAuth, &OAuth{}), new(s.authMode())) }

//go:embed schema_frame.json
var schemaFrame string

type schemaNode struct {
	Description string                 `json:"description,omitempty"`
	Ref         string                 `json:"$ref,omitempty"`
	Type        []string               `json:"type,omitempty"`
	Enum        []string               `json:"enum,omitempty"`
	AnyOf       []schemaNode           `json:"anyOf,omitempty"`
	Properties  map[string]*schemaNode `json:"properties,omitempty"`
	Others      *bool                  `json:"additionalProperties,omitempty"`
}

// Schema returns a JSON Schema of the native format, for editors.
func Schema() []byte {
	section := func() *schemaNode {
		return &schemaNode{Type: []string{"object", "null"}, Properties: map[string]*schemaNode{}, Others: new(false)}
	}
	server := section()
	for _, k := range (Server{}).keys() {
		parent, name := server, k.name
		for strings.Contains(name, ".") {
			outer, inner, _ := strings.Cut(name, ".")
			parent.Properties[outer] = cmp.Or(parent.Properties[outer], section())
			parent, name = parent.Properties[outer], inner
		}
		property := &schemaNode{Description: k.doc, Ref: "#/$defs/" + k.schema}
		if k.choices != nil {
			property.Ref, property.AnyOf = "", []schemaNode{{Enum: k.choices}, {Ref: "#/$defs/deferred"}}
		}
		parent.Properties[name] = property
	}
	body, _ := json.MarshalIndent(server, "    ", "  ") // strings and flags only
	return []byte(strings.Replace(schemaFrame, `"SERVER"`, string(body), 1))
}
