package fit

import (
	"encoding/json"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// maxReferences bounds the distinct targets of one schema's $ref, since each costs a search.
const maxReferences = 512

// compiles reports whether a validator is sure to accept a schema. The TypeScript SDK's client compiles every
// output schema as it reads a list, and loses the whole list if one fails. In doubt it says no.
func compiles(schema json.RawMessage) bool {
	check := schemaCheck{root: schema, followed: map[string]bool{}}
	return check.schema(schema)
}

type schemaCheck struct {
	root     json.RawMessage
	followed map[string]bool
}

func (s *schemaCheck) schema(value []byte) bool {
	ok := true
	_, isObject := rawjson.Members(value, func(key, inner []byte) { ok = ok && s.keyword(string(key), inner, value) })
	return ok && isObject || isBoolean(value)
}

func (s *schemaCheck) keyword(key string, value, within []byte) bool {
	switch key {
	case "properties", "$defs", "definitions", "dependentSchemas":
		return allMembers(value, func(_, inner []byte) bool { return s.schema(inner) })
	case "patternProperties":
		return allMembers(value, func(pattern, inner []byte) bool { return isPortable(string(pattern)) && s.schema(inner) })
	case "dependencies":
		return allMembers(value, func(_, inner []byte) bool { return allElements(inner, isText) || s.schema(inner) })
	case "allOf", "anyOf", "oneOf", "prefixItems":
		return !isEmpty(value) && allElements(value, s.schema)
	case "items":
		return s.schema(value) || allElements(value, s.schema)
	case "additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems",
		"contains", "propertyNames", "not", "if", "then", "else":
		return s.schema(value)
	case "type":
		return isTypeName(value) || !isEmpty(value) && allElements(value, isTypeName)
	case "required":
		return allElements(value, isText)
	case "enum":
		return isArray(value) && !isEmpty(value)
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
		"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		return isNumber(value)
	case "uniqueItems":
		return isBoolean(value)
	case "nullable":
		kind := rawjson.Get(within, "type")
		return kind != nil && (string(value) == "true" || string(value) == "false" && !strings.Contains(string(kind), "null"))
	case "format", "$schema", "$comment":
		return isText(value)
	case "pattern":
		pattern, isText := rawjson.Text(value)
		return isText && isPortable(pattern)
	case "$ref":
		return s.reference(value)
	case "id", "$id", "$async", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveRef",
		"formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum":
		return false
	}
	return true
}

// reference takes one that leads to a schema within the same document, and not round in a circle of references.
func (s *schemaCheck) reference(ref []byte) bool {
	const longestChain = 8
	if s.followed[string(ref)] {
		return true
	}
	s.followed[string(ref)] = true
	target := s.resolve(ref)
	next := rawjson.Get(target, "$ref")
	for range longestChain {
		if next != nil {
			next = rawjson.Get(s.resolve(next), "$ref")
		}
	}
	return next == nil && len(s.followed) <= maxReferences && s.schema(target)
}

func (s *schemaCheck) resolve(ref []byte) json.RawMessage {
	path, isLocal := pointerOf(ref)
	if !isLocal {
		return nil
	}
	at := s.root
	for _, key := range path {
		inner, index := rawjson.Get(at, key), 0
		rawjson.Elements(at, func(element []byte) {
			if strconv.Itoa(index) == key {
				inner = element
			}
			index++
		})
		at = inner
	}
	return at
}

func isTypeName(value []byte) bool {
	name, _ := rawjson.Text(value)
	return slices.Contains([]string{"object", "array", "string", "number", "integer", "boolean", "null"}, name)
}

func allElements(value []byte, isValid func([]byte) bool) bool {
	ok := true
	return rawjson.Elements(value, func(inner []byte) { ok = ok && isValid(inner) }) && ok
}

func allMembers(value []byte, isValid func(key, inner []byte) bool) bool {
	ok := true
	_, isObject := rawjson.Members(value, func(key, inner []byte) { ok = ok && isValid(key, inner) })
	return isObject && ok
}

const (
	escape   = `\\(?:[tnrfv^$\\.*+?()\[\]{}|/]|x[0-9a-fA-F]{2})`
	category = `\\(?:[dDwWsS]|[pP]\{(?:[LNPSZM]|Lu|Ll|Nd)\})`
	inAClass = `(?:[^\\\]\[-]|\\-|` + escape + `)`
	class    = `\[-?(?:` + inAClass + `(?:-` + inAClass + `)?|` + category + `)*-?\]`
	repeat   = `(?:(?:[*+?]|\{\d+(?:,\d*)?\})\??)?`
	atom     = `(?:[^\\\[\]{}()*+?^$|]|` + escape + `|` + category + `|` + class + `|\))`
)

// portablePattern matches the patterns that mean the same to Go as to JavaScript in its strict Unicode mode.
var portablePattern = regexp.MustCompile(`^(?:` + atom + repeat + `|\((?:\?:)?|[$^|]|\\[bB])*$`)

func isPortable(pattern string) bool {
	const longest = 4 << 10
	if len(pattern) > longest {
		return false
	}
	if !strings.ContainsAny(afterLookahead(pattern), "*+?{") { // which JavaScript does not repeat
		pattern = strings.NewReplacer("(?=", "(?:", "(?!", "(?:").Replace(pattern)
	}
	if !portablePattern.MatchString(pattern) {
		return false
	}
	_, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil
}

// afterLookahead returns the character that follows each lookahead.
func afterLookahead(pattern string) (following string) {
	var open []bool
	for at := 0; at < len(pattern)-1; at++ {
		switch rest := pattern[at:]; {
		case rest[0] == '\\':
			at++
		case rest[0] == '(':
			open = append(open, strings.HasPrefix(rest, "(?=") || strings.HasPrefix(rest, "(?!"))
		case rest[0] == ')' && len(open) > 0:
			if open[len(open)-1] {
				following += rest[1:2]
			}
			open = open[:len(open)-1]
		}
	}
	return following
}
