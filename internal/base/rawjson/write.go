package rawjson

import (
	"bytes"
	"encoding/json"
	"slices"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/segmentio/encoding/ascii"
	fastjson "github.com/segmentio/encoding/json"
)

// Encode is json.Marshal, except that it leaves <, > and & as they are.
func Encode(value any) (json.RawMessage, error) { return Append(nil, value) }

// Append is Encode onto the end of to. The result has room for one more byte.
func Append(to []byte, value any) ([]byte, error) {
	encoded := appender(to)
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return encoded[:len(encoded)-1], nil // the encoder ends with a newline
}

type appender []byte

func (a *appender) Write(data []byte) (int, error) {
	*a = append(*a, data...)
	return len(data), nil
}

// AppendText appends text as a JSON string.
func AppendText(to []byte, text string) []byte { return fastjson.AppendEscape(to, text, 0) }

// Quote returns text as a JSON string.
func Quote(text string) json.RawMessage { return AppendText(nil, text) }

// Inside returns an object's members, without its braces. It is empty for an empty object, and for nil.
func Inside(object []byte) []byte {
	object = bytes.TrimSpace(object)
	if len(object) < len("{}") {
		return nil
	}
	return bytes.TrimSpace(object[1 : len(object)-1])
}

// Without returns a copy of an object that lacks the members with these keys. Nil counts as empty.
func Without(object []byte, keys ...string) json.RawMessage {
	kept := append(make([]byte, 0, len(object)+len("{}")), '{')
	Members(object, func(key, value []byte) {
		if !slices.Contains(keys, string(key)) {
			kept = AppendMember(kept, string(key), value)
		}
	})
	return append(kept, '}')
}

// With returns a copy of an object in which key has this value. Nil counts as empty.
func With(object []byte, key string, value []byte) json.RawMessage {
	others := Without(object, key)
	return append(AppendMember(others[:len(others)-1], key, value), '}')
}

// Overlay returns the members of under that over has no key for, and then those of over. Nil counts as
// empty. The result may be one of the two.
func Overlay(under, over []byte) json.RawMessage {
	if len(Inside(over)) == 0 {
		return under
	}
	overKeys := make([][]byte, 0, 8)
	Members(over, func(key, _ []byte) { overKeys = append(overKeys, key) })
	var kept []byte
	Members(under, func(key, value []byte) {
		isCovered := slices.ContainsFunc(overKeys, func(other []byte) bool { return bytes.Equal(key, other) })
		if !isCovered {
			kept = append(AppendText(kept, string(key)), ':')
			kept = append(append(kept, value...), ',')
		}
	})
	if kept == nil {
		return over
	}
	return slices.Concat([]byte("{"), kept, Inside(over), []byte("}"))
}

// AppendMember adds a member to an object that has yet to get its closing brace.
func AppendMember(open []byte, key string, value []byte) []byte {
	if len(open) > len("{") {
		open = append(open, ',')
	}
	open = append(AppendText(open, key), ':')
	return append(open, value...)
}

// ASCII returns JSON text with every other character written as a \u escape, which means the same
// in any code page. Text that is ASCII already is returned as it is.
func ASCII(data []byte) []byte {
	if ascii.Valid(data) {
		return data
	}
	escaped := make([]byte, 0, len(data)+len(data)/2)
	for len(data) > 0 {
		if data[0] < utf8.RuneSelf {
			plain := asciiPrefix(data)
			escaped, data = append(escaped, data[:plain]...), data[plain:]
			continue
		}
		character, size := utf8.DecodeRune(data)
		if size == utf8.UTFMax {
			first, second := utf16.EncodeRune(character)
			escaped = appendUnit(appendUnit(escaped, first), second)
		} else {
			escaped = appendUnit(escaped, character)
		}
		data = data[size:]
	}
	return escaped
}

func appendUnit(to []byte, unit rune) []byte {
	const hex = "0123456789abcdef"
	return append(to, '\\', 'u', hex[unit>>12&15], hex[unit>>8&15], hex[unit>>4&15], hex[unit&15])
}

// asciiPrefix returns how many bytes at the start of data are ASCII.
func asciiPrefix(data []byte) (n int) {
	for ; n+wordBytes <= len(data); n += wordBytes {
		if others := wordAt(data, n).notASCII(); others != 0 {
			return n + others.first()
		}
	}
	for n < len(data) && data[n] < utf8.RuneSelf {
		n++
	}
	return n
}
