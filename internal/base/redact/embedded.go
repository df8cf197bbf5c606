package redact

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// within adds the secrets that are parts of a value. A server takes such a value apart, and may then
// print the password alone.
func (f *finder) within(text string) {
	if f.nesting == maxNesting {
		return
	}
	f.nesting++
	defer func() { f.nesting-- }()
	if document, isJSON := decodeJSON(text); isJSON {
		f.json("", document, false)
		return
	}
	f.url(text)
	f.logins(text)
	f.fields(text)
}

// lookalike names hold no secret, though secretName matches them.
var lookalike = lazy.Regexp(`(?i:^(?:authors?|authority|authentication|auth_?(?:source|mechanism)|` +
	`key(?:words?|space)|max_?tokens)$)|[a-z](?:Dir|File|Mode|Type|Method)$`)

// isSecretField is stricter than the rule for a setting, since a value has many harmless fields.
func isSecretField(name string) bool {
	return secretName().MatchString(name) && !plainName().MatchString(name) && !lookalike().MatchString(name)
}

func decodeJSON(text string) (document any, isJSON bool) {
	text = strings.TrimSpace(text)
	isContainer := strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")
	if !isContainer || !json.Valid([]byte(text)) {
		return nil, false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&document)
	return document, err == nil
}

// json walks a decoded value. Beneath a name such as "credentials" or "headers", each member is judged as
// a setting is: by its look as well as its name.
func (f *finder) json(name string, value any, isSetting bool) {
	switch value := value.(type) {
	case json.Number:
		if isSecretField(name) {
			f.add(value.String())
		}
	case string:
		if isSecretField(name) || isSetting && isSecretSetting(name, value) {
			f.addValue(value)
		}
		f.within(value)
	case []any:
		for i, item := range value {
			f.json(name, item, isSetting)
			if flag, isText := item.(string); isText && strings.HasPrefix(flag, "-") && i+1 < len(value) {
				f.jsonScalar(flag, value[i+1])
			}
		}
	case map[string]any:
		holdsSettings := isSetting || isSecretField(name) || name == "headers" || name == "env"
		for key, member := range value {
			f.json(key, member, holdsSettings)
		}
		if label, isText := value["name"].(string); isText { // as in {"name":"X-Api-Key","value":"…"}
			f.jsonScalar(label, value["value"])
		}
	}
}

// jsonScalar adds a text that takes its name from a neighbour.
func (f *finder) jsonScalar(name string, value any) {
	if text, isText := value.(string); isText && isSecretField(name) {
		f.addValue(text)
	}
}

// In each of these forms of user:password@place, the group is the password.
var (
	// url.Parse refuses lists of hosts, and the characters that people leave unescaped in a password.
	afterScheme = lazy.Regexp(`^[^\s/:]*:(\S+)@`)
	logins      = []func() *regexp.Regexp{
		// MySQL's, for Go
		lazy.Regexp(`(?:^|[\s"'=])[\w.@-]*:(/?[^/\s].*)@(?:\w+\(|/)`),
		// a URL with no scheme
		lazy.Regexp(`(?:^|[\s"'=])[\w.-]+:([^\s/]+)@[\w.-]+(?::\d+|/|$)`),
		// Oracle's
		lazy.Regexp(`(?:^|[\s=]|:thin:|:oci:)\w+/(\S+)@(?://|[\w.-]+:\d+(?:[/:]|$))`),
	}
	// These look like logins: a port and a path, or a package with its version.
	portAndPath = lazy.Regexp(`^\d+[/?]`)
	packageSpec = lazy.Regexp(`@(?:sha256:|latest$|v?\d+(?:\.\d+){0,2}$)`)
)

func (f *finder) logins(text string) {
	for _, rest := range strings.Split(text, "://")[1:] {
		match := afterScheme().FindStringSubmatch(rest)
		if match != nil && !portAndPath().MatchString(match[1]) {
			f.password(match[1])
		}
	}
	if packageSpec().MatchString(text) {
		return
	}
	for _, pattern := range logins {
		for _, match := range pattern().FindAllStringSubmatch(text, -1) {
			f.password(match[1])
		}
	}
}

// password adds text that runs to the last @. The password may have ended at the first.
func (f *finder) password(text string) {
	beforeFirst, _, _ := strings.Cut(text, "@")
	for _, reading := range []string{text, beforeFirst} {
		f.add(reading)
		f.add(unescaped(reading))
	}
}

// unescaped undoes a URL's escapes, if text has any.
func unescaped(text string) string {
	decoded, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return decoded
}

// Each of these finds a name, and ends where its value begins.
var fieldNames = []func() *regexp.Regexp{
	// connection strings, queries, variables
	lazy.Regexp(`([\w.-]+)[ \t]*=[ \t]*`),
	// YAML, and JSON that is not quite valid
	lazy.Regexp(`(?m)(?:^|[{,])\s*["']?([\w.-]+)["']?[ \t]*:(?:[ \t]+|\B)`),
	// a line of shell
	lazy.Regexp(`(?:^|\s)--([\w-]+)[ \t]+`),
}

// fields adds the values of secret-looking names.
func (f *finder) fields(text string) {
	for _, pattern := range fieldNames {
		for _, match := range pattern().FindAllStringSubmatchIndex(text, -1) {
			name, rest := text[match[2]:match[3]], text[match[1]:]
			if !isSecretField(name) {
				continue
			}
			if !f.quotedValue(rest) {
				f.bareValue(rest, valueEnds(text[:match[2]], text[match[3]:]))
			}
		}
	}
}

// A quote within a quoted value is doubled, or follows a backslash. ODBC quotes with braces.
var (
	quotedValue = lazy.Regexp(`^(?:"(?:[^"\\]|\\.|"")*"|'(?:[^'\\]|\\.|'')*'|\{(?:[^}]|\}\})*\})`)
	escaped     = lazy.Regexp(`\\(.)`)
)

func (f *finder) quotedValue(text string) (found bool) {
	value := quotedValue().FindString(text)
	if value == "" {
		return false
	}
	inner, closing := value[1:len(value)-1], value[len(value)-1:]
	f.addValue(inner)
	f.addValue(strings.ReplaceAll(inner, closing+closing, closing))
	f.addValue(escaped().ReplaceAllString(inner, "$1"))
	return true
}

// bareValue adds text up to one of ends. Since the format is a guess, it adds the shortest reading too.
func (f *finder) bareValue(text, ends string) {
	for _, ends := range []string{ends, ";&,}\"' \t\n"} {
		value := text
		if end := strings.IndexAny(text, ends); end >= 0 {
			value = text[:end]
		}
		value = strings.TrimSpace(value)
		isScheme := slices.Contains([]string{"bearer", "basic"}, strings.ToLower(value))
		if !isScheme && !strings.HasPrefix(value, "--") {
			f.addValue(value)
			f.addValue(unescaped(value))
		}
	}
}

var semicolonFields = lazy.Regexp(`;\s*(?:$|[\w .-]+=)`)

// valueEnds guesses, from what is around a field's name, which characters part one field from the next.
func valueEnds(before, after string) string {
	before = strings.TrimRight(before, " \t")
	switch {
	case strings.HasPrefix(strings.TrimLeft(after, "\"' \t"), ":"):
		return ",}\n"
	case strings.HasSuffix(before, "&"), strings.HasSuffix(before, "?"):
		return "& \t\n"
	case strings.HasSuffix(before, ","):
		return ",\n"
	case strings.Contains(before, ";"), semicolonFields().MatchString(after):
		return ";\n"
	}
	return " \t\n"
}
