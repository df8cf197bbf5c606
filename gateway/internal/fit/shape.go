package fit

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// This file is the small language in which the others describe the protocol.

// A shape returns a value itself if it is valid for the client, a valid one in its place, or nil if there is none.
type shape func(c Client, value json.RawMessage) json.RawMessage

// A member is one of an object's. If it has no usable value, it is left out unless it has a fallback.
type member struct {
	key   string
	shape shape
	// fallback is given the whole object, and makes that unusable by returning nil.
	fallback func(object json.RawMessage) json.RawMessage
	// applies, if not nil, says to which clients the member means anything.
	applies func(Client) bool
}

func may(key string, s shape) member { return member{key: key, shape: s} }

func need(key string, s shape) member {
	return member{key: key, shape: s, fallback: func(json.RawMessage) json.RawMessage { return nil }}
}

func fill(key string, s shape, fallback string) member {
	value := json.RawMessage(fallback)
	return member{key: key, shape: s, fallback: func(json.RawMessage) json.RawMessage { return value }}
}

// borrow is for a text that another member can stand in for.
func borrow(key, from string) member {
	return member{key: key, shape: text, fallback: func(object json.RawMessage) json.RawMessage {
		if value := text(Client{}, rawjson.Get(object, from)); value != nil {
			return value
		}
		return json.RawMessage(`""`)
	}}
}

func onlyIf(applies func(Client) bool, members []member) []member {
	members = slices.Clone(members)
	for i := range members {
		members[i].applies = applies
	}
	return members
}

const mostMembers = 16

func object(members ...member) shape {
	return func(c Client, value json.RawMessage) json.RawMessage {
		indexOf := func(key []byte) int {
			for i := range members {
				if m := &members[i]; m.key == string(key) && (m.applies == nil || m.applies(c)) {
					return i
				}
			}
			return -1
		}
		var written, fitted [mostMembers]json.RawMessage
		changed := false
		_, isObject := rawjson.Members(value, func(key, inner []byte) {
			if i := indexOf(key); i >= 0 {
				changed, written[i] = changed || written[i] != nil, inner
			}
		})
		if !isObject {
			return nil
		}
		size := len(value)
		for i := range members {
			m := &members[i]
			if written[i] != nil {
				fitted[i] = m.shape(c, written[i])
			}
			if fitted[i] == nil && m.fallback != nil && (m.applies == nil || m.applies(c)) {
				if fitted[i] = m.fallback(value); fitted[i] == nil {
					return nil
				}
			}
			if !isSame(fitted[i], written[i]) {
				changed, size = true, size+len(m.key)+len(`,"":`)+len(fitted[i])-len(written[i])
			}
		}
		if !changed {
			return value
		}
		rebuilt := append(make([]byte, 0, size), '{')
		rawjson.Members(value, func(key, inner []byte) {
			if i := indexOf(key); i >= 0 {
				inner, fitted[i] = fitted[i], nil
			}
			if inner != nil {
				rebuilt = rawjson.AppendMember(rebuilt, string(key), inner)
			}
		})
		for i := range members {
			if fitted[i] != nil {
				rebuilt = rawjson.AppendMember(rebuilt, members[i].key, fitted[i])
			}
		}
		return append(rebuilt, '}')
	}
}

func isSame(a, b []byte) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// array leaves out the elements that are unusable. Mending may make it about twice as long; past that it
// leaves out those that need mending too.
func array(element shape) shape {
	return func(c Client, value json.RawMessage) json.RawMessage {
		const growth, slack = 2, 64 << 10
		var rebuilt []byte
		keep := func(inner []byte) {
			if len(rebuilt) > len("[") {
				rebuilt = append(rebuilt, ',')
			}
			rebuilt = append(rebuilt, inner...)
		}
		untouched := 0
		isArray := rawjson.Elements(value, func(inner []byte) {
			fitted := element(c, inner)
			isAsWritten := isSame(fitted, inner)
			if rebuilt == nil && isAsWritten {
				untouched++
				return
			}
			if rebuilt == nil {
				rebuilt = append(make([]byte, 0, len(value)+len(fitted)), '[')
				rawjson.Elements(value, func(earlier []byte) {
					if untouched--; untouched >= 0 {
						keep(earlier)
					}
				})
			}
			if fitted != nil && (isAsWritten || len(rebuilt) < growth*len(value)+slack) {
				keep(fitted)
			}
		})
		switch {
		case !isArray:
			return nil
		case rebuilt == nil:
			return value
		}
		return append(rebuilt, ']')
	}
}

// oneOrMore is array, and takes a lone value for an array of one.
func oneOrMore(element shape) shape {
	many := array(element)
	return func(c Client, value json.RawMessage) json.RawMessage {
		if !isArray(value) {
			value = rawjson.Array(value)
		}
		return many(c, value)
	}
}

// record is an object whose members are all of one shape.
func record(each shape) shape {
	return func(c Client, value json.RawMessage) json.RawMessage {
		rebuilt, changed := []byte("{"), false
		_, isObject := rawjson.Members(value, func(key, inner []byte) {
			fitted := each(c, inner)
			if changed = changed || !isSame(fitted, inner); fitted != nil {
				rebuilt = rawjson.AppendMember(rebuilt, string(key), fitted)
			}
		})
		switch {
		case !isObject:
			return nil
		case !changed:
			return value
		}
		return append(rebuilt, '}')
	}
}

func when(isValid func(value []byte) bool) shape {
	return func(_ Client, value json.RawMessage) json.RawMessage {
		if isValid(value) {
			return value
		}
		return nil
	}
}

func oneOf(texts ...string) shape {
	return when(func(value []byte) bool {
		got, _ := rawjson.Text(value)
		return slices.Contains(texts, got)
	})
}

func numberThat(isValid func(float64) bool) shape {
	return when(func(value []byte) bool {
		if !isNumber(value) {
			return false
		}
		n, err := strconv.ParseFloat(string(value), 64)
		return err == nil && isValid(n)
	})
}

var (
	anything  = when(func([]byte) bool { return true })
	nothing   = when(func([]byte) bool { return false })
	text      = when(isText)
	texts     = array(text)
	boolean   = when(isBoolean)
	anyObject = when(rawjson.IsObject)
	number    = numberThat(func(float64) bool { return true })
	fraction  = numberThat(func(n float64) bool { return n >= 0 && n <= 1 })
	count     = numberThat(func(n float64) bool { return n >= 0 && n < 1<<53 && n == math.Trunc(n) })
	instant   = when(func(value []byte) bool {
		written, _ := rawjson.Text(value)
		_, err := time.Parse(time.RFC3339, written)
		return err == nil
	})
)

func isText(value []byte) bool  { return len(value) > 0 && value[0] == '"' }
func isArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }
func isNumber(value []byte) bool {
	return len(value) > 0 && bytes.ContainsAny(value[:1], "-0123456789")
}
func isBoolean(value []byte) bool { return string(value) == "true" || string(value) == "false" }

// isEmpty reports whether a list is missing, or has no element.
func isEmpty(value []byte) bool {
	return rawjson.Absent(value) || isArray(value) && len(rawjson.Inside(value)) == 0
}
