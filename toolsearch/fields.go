package toolsearch

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep"
)

// The fields of a tool that are searched.
const (
	nameField = iota
	serverField
	descriptionField
	parameterField
	detailField // the parameters' descriptions and choices
)

// Names count for much, since they are English even where the descriptions are not.
var weights = [...]float32{nameField: 3, serverField: 1, descriptionField: 1, parameterField: 1, detailField: 0.5}

func fieldsOf(tool mcpkeep.Tool) [len(weights)]string {
	var schema struct {
		Properties map[string]struct {
			Description string
			Enum        []string
		}
	}
	_ = json.Unmarshal(tool.InputSchema, &schema) // it skips a part of another shape, and reads the rest
	parameters := slices.Sorted(maps.Keys(schema.Properties))
	var details []string
	for _, name := range parameters {
		details = append(append(details, schema.Properties[name].Description), schema.Properties[name].Enum...)
	}
	name := tool.RemoteName
	if name == "" { // a tool of the host's own
		name = tool.Name
	}
	return [...]string{
		nameField: name + " " + tool.Title, serverField: tool.Server, descriptionField: tool.Description,
		parameterField: strings.Join(parameters, " "), detailField: strings.Join(details, " "),
	}
}
