package jsonrpc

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

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// On protocol 2026-07-28, a request's HTTP headers repeat parts of its body, so that a proxy can route it.

// The protocol's own headers.
const (
	VersionHeader = "Mcp-Protocol-Version"
	SessionHeader = "Mcp-Session-Id"

	methodHeader, nameHeader, paramHeader = "Mcp-Method", "Mcp-Name", "Mcp-Param-"
	// These wrap in base64 the text that a header would not carry unchanged.
	wrapPrefix, wrapSuffix = "=?base64?", "?="
)

// AddRouting adds a request's Mcp-Method and Mcp-Name. A name that is known already spares reading params.
func AddRouting(header http.Header, method, name string, params json.RawMessage) {
	header[methodHeader] = []string{headerValue(method)}
	if param := Lookup(method).NameParam; param != "" {
		if name == "" {
			name = rawjson.TextAt(params, param)
		}
		header[nameHeader] = []string{headerValue(name)}
	}
}

// CheckRouting refuses a request whose headers say something else than its body, since a proxy may have
// acted on them. schema is the input schema of the tool that it calls, or nil.
func CheckRouting(header http.Header, method string, params, schema json.RawMessage) *Error {
	if !repeats(header, methodHeader, rawjson.Quote(method)) {
		return HeaderMismatch(methodHeader)
	}
	if param := Lookup(method).NameParam; param != "" && !repeats(header, nameHeader, rawjson.Get(params, param)) {
		return HeaderMismatch(nameHeader)
	}
	mirrors, _ := mirrorsOf(schema) // a client has no way to obey an invalid annotation
	for _, m := range mirrors {
		if !repeats(header, paramHeader+m.header, rawjson.Get(rawjson.Get(params, "arguments"), m.path...)) {
			return HeaderMismatch(paramHeader + m.header)
		}
	}
	return nil
}

// HeaderMismatch is the refusal of a request for one of its headers.
func HeaderMismatch(header string) *Error {
	return Errorf(mcp.CodeHeaderMismatch, "the header %.100s is missing, or does not match the body", header)
}

// repeats reports whether a header says what a value does. A value that no header can say needs none.
func repeats(header http.Header, name string, value json.RawMessage) bool {
	given := header.Values(name)
	wanted, canBeSaid := primitiveText(value)
	if len(given) != 1 {
		return len(given) == 0 && !canBeSaid
	}
	text, isReadable := headerText(given[0])
	if number, isNumber := primitiveText([]byte(text)); isNumber && canBeSaid && value[0] != '"' {
		text = number // 42.0 is 42
	}
	return isReadable && (canBeSaid && text == wanted || !canBeSaid && !rawjson.Absent(value) && text == string(value))
}

func headerValue(text string) string {
	hasOddCharacter := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	looksWrapped := strings.HasPrefix(text, wrapPrefix) && strings.HasSuffix(text, wrapSuffix)
	if hasOddCharacter || looksWrapped || strings.TrimSpace(text) != text {
		return wrapPrefix + base64.StdEncoding.EncodeToString([]byte(text)) + wrapSuffix
	}
	return text
}

// headerText undoes headerValue.
func headerText(value string) (text string, ok bool) {
	inner, begins := strings.CutPrefix(value, wrapPrefix)
	inner, ends := strings.CutSuffix(inner, wrapSuffix)
	if !begins || !ends {
		return value, true
	}
	decoded, err := base64.StdEncoding.DecodeString(inner)
	return string(decoded), err == nil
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
			header.Set(paramHeader+m.header, headerValue(text))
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
