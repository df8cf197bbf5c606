package client

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// On protocol 2026-07-28, a request's HTTP headers repeat parts of its body, so that a proxy can route it.

// namingParams says which param of a method goes into Mcp-Name.
var namingParams = map[string]string{
	"tools/call": "name", "prompts/get": "name", "resources/read": "uri",
	"tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId",
}

// AddRouting adds a request's Mcp-Method, Mcp-Name and Mcp-Param headers.
func AddRouting(header http.Header, r *Request) {
	header["Mcp-Method"] = []string{headerValue(r.Method)}
	if param, isNamed := namingParams[r.Method]; isNamed {
		name := r.Name
		if name == "" {
			name = rawjson.TextAt(r.Params, param)
		}
		header["Mcp-Name"] = []string{headerValue(name)}
	}
	for name, values := range r.Header {
		header[name] = values
	}
}

// headerValue wraps in base64 the text that a header would not carry unchanged.
func headerValue(text string) string {
	const prefix, suffix = "=?base64?", "?="
	hasOddCharacter := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	looksWrapped := strings.HasPrefix(text, prefix) && strings.HasSuffix(text, suffix)
	if hasOddCharacter || looksWrapped || strings.TrimSpace(text) != text {
		return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + suffix
	}
	return text
}

const (
	annotation = "x-mcp-header"
	// maxMirrored bounds the headers of one tool.
	maxMirrored = 64
)

// A mirror is an argument that a tool's schema wants repeated in a header.
type mirror struct {
	header string
	path   []string
}

// HasMirrors reports whether a schema may have an x-mcp-header annotation.
func HasMirrors(schema []byte) bool { return bytes.Contains(schema, []byte(annotation)) }

// CheckMirrors says what is wrong with the x-mcp-header annotations of a tool's input schema, if anything.
func CheckMirrors(schema json.RawMessage) error {
	_, err := mirrorsOf(schema)
	return err
}

// ParamHeaders returns the Mcp-Param headers for a call with these params, or nil if it needs none.
func ParamHeaders(schema, params json.RawMessage) http.Header {
	mirrors, err := mirrorsOf(schema)
	if err != nil || len(mirrors) == 0 {
		return nil
	}
	header := http.Header{}
	arguments := rawjson.Get(params, "arguments")
	for _, m := range mirrors {
		if text, ok := primitiveText(rawjson.Get(arguments, m.path...)); ok {
			header.Set("Mcp-Param-"+m.header, headerValue(text))
		}
	}
	return header
}

func primitiveText(value json.RawMessage) (text string, ok bool) {
	if text, isText := rawjson.Text(value); isText {
		return text, true
	}
	if word := string(value); word == "true" || word == "false" {
		return word, true
	}
	const largestExact = 1<<53 - 1
	number, err := strconv.ParseFloat(string(value), 64)
	if err != nil || number != math.Trunc(number) || math.Abs(number) > largestExact {
		return "", false
	}
	return strconv.FormatInt(int64(number), 10), true
}

func mirrorsOf(schema json.RawMessage) ([]mirror, error) {
	if !HasMirrors(schema) {
		return nil, nil
	}
	var search mirrorSearch
	search.visit(schema, nil, true)
	return search.found, search.err
}

type mirrorSearch struct {
	found []mirror
	err   error
}

// visit walks a schema, whose depth the envelope has bounded. An argument is reachable if the way to it
// leads only through properties.
func (s *mirrorSearch) visit(schema []byte, path []string, reachable bool) {
	if !HasMirrors(schema) {
		return
	}
	rawjson.Elements(schema, func(element []byte) { s.visit(element, nil, false) })
	rawjson.Members(schema, func(key, value []byte) {
		switch string(key) {
		case annotation:
			s.err = cmp.Or(s.err, s.add(value, schema, path, reachable))
		case "properties":
			rawjson.Members(value, func(name, property []byte) {
				s.visit(property, append(slices.Clip(path), string(name)), reachable)
			})
		case "default", "const", "enum", "examples": // values, and not schemas
		default:
			s.visit(value, nil, false)
		}
	})
}

var headerToken = regexp.MustCompile("^[!#$%&'*+.^_`|~0-9A-Za-z-]+$")

func (s *mirrorSearch) add(value, schema []byte, path []string, reachable bool) error {
	header, _ := rawjson.Text(value)
	isPrimitive := slices.Contains([]string{"string", "integer", "boolean"}, rawjson.TextAt(schema, "type"))
	switch {
	case !headerToken.MatchString(header):
		return fmt.Errorf("%.50s is no name for a header", value)
	case !reachable || len(path) == 0 || !isPrimitive:
		return fmt.Errorf("%.50q is not on a property that is a string, an integer or a boolean", header)
	case slices.ContainsFunc(s.found, func(m mirror) bool { return strings.EqualFold(m.header, header) }):
		return fmt.Errorf("%.50q is used twice", header)
	case len(s.found) == maxMirrored:
		return fmt.Errorf("there are more than %d", maxMirrored)
	}
	s.found = append(s.found, mirror{header, path})
	return nil
}
