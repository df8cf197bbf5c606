package portable

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const (
	maxRefusals    = 20
	shownNameRunes = 64
)

var portableName = lazy.Regexp(`^[A-Za-z0-9_.-]{1,64}$`)

// refusals describes the parts of a converted schema that some provider does not take. They stay as they
// are, since to rename a property or to narrow a type would change what the tool is sent.
func refusals(root object) []string {
	var r reviewer
	r.schema(root, "the root")
	return r.notes
}

type reviewer struct{ notes []string }

func (r *reviewer) note(format string, args ...any) {
	if len(r.notes) > maxRefusals {
		return
	}
	text := "some providers refuse " + fmt.Sprintf(format, args...)
	switch {
	case slices.Contains(r.notes, text):
	case len(r.notes) == maxRefusals:
		r.notes = append(r.notes, "some providers refuse further parts, which are not listed")
	default:
		r.notes = append(r.notes, text)
	}
}

// schema reviews s, which is at or beneath the property that place names. Conversion has bounded its depth.
func (r *reviewer) schema(s object, place string) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		value := s[key]
		switch key {
		case "properties":
			r.properties(asObject(value))
		case "patternProperties", "dependentSchemas":
			children := asObject(value)
			for _, name := range slices.Sorted(maps.Keys(children)) {
				r.schema(asObject(children[name]), place)
			}
		case "anyOf", "oneOf", "allOf", "prefixItems":
			branches, _ := value.([]any)
			for _, branch := range branches {
				r.schema(asObject(branch), place)
			}
		case "items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames", "contentSchema":
			r.schema(asObject(value), place)
		default:
			r.data(key, value, place)
		}
	}
}

func (r *reviewer) properties(properties object) {
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		shown := fmt.Sprintf("%q", redact.Clip(name, shownNameRunes))
		if !portableName().MatchString(name) {
			r.note("the property name %s, which is not 1 to 64 of A-Z a-z 0-9 _ . -", shown)
		}
		r.schema(asObject(properties[name]), shown)
	}
}

func (r *reviewer) data(key string, value any, place string) {
	_, isList := value.([]any)
	switch {
	case !isValid(key, value):
		r.note("the value of %s in %s, which is not valid JSON Schema", key, place)
	case key == "type" && isList:
		r.note("the list of types in %s", place)
	}
}

// isValid knows the keywords that servers commonly get wrong, and passes all others.
func isValid(key string, value any) (valid bool) {
	list, isList := value.([]any)
	switch key {
	case "type":
		if isList {
			return len(list) > 0 && !slices.ContainsFunc(list, isUnknownType)
		}
		return !isUnknownType(value)
	case "enum":
		return len(list) > 0
	case "examples":
		return isList
	case "title", "description", "pattern", "format":
		_, valid = value.(string)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
		"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		_, valid = value.(json.Number)
	case "uniqueItems", "deprecated", "readOnly", "writeOnly":
		_, valid = value.(bool)
	default:
		return true
	}
	return valid
}

func isUnknownType(value any) bool {
	name, _ := value.(string)
	return !slices.Contains([]string{"null", "boolean", "integer", "number", "string", "array", "object"}, name)
}
