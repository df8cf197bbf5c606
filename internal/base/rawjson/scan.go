// Package rawjson takes JSON apart and puts it together without decoding it, so that a large value is
// read once, by whoever needs it.
//
// The scanner finds where values begin and end, and does not recurse. It does not check the text
// inside a value: whoever decodes the value, or passes it on, does that.
package rawjson

import (
	"bytes"
	"encoding/json"
)

// Members calls visit for each member of the object that is all of data, in order. The value shares
// data. It returns the object's depth, and false if data is no object.
func Members(data []byte, visit func(key, value []byte)) (depth int, ok bool) {
	at := SkipSpace(data, 0)
	if !has(data, at, '{') {
		return 0, false
	}
	at = SkipSpace(data, at+1)
	depth = 1
	for more := !has(data, at, '}'); more; {
		if !has(data, at, '"') {
			return 0, false
		}
		keyEnd := stringEnd(data, at)
		if keyEnd < 0 {
			return 0, false
		}
		colon := SkipSpace(data, keyEnd)
		if !has(data, colon, ':') {
			return 0, false
		}
		start := SkipSpace(data, colon+1)
		end, inner := ValueEnd(data, start)
		if end < 0 {
			return 0, false
		}
		visit(keyOf(data[at:keyEnd]), data[start:end:end])
		depth = max(depth, inner+1)
		at, more = pastComma(data, end)
	}
	return depth, closes(data, at, '}')
}

// Elements calls visit for each element of the array that is all of data, and returns false if data
// is no array.
func Elements(data []byte, visit func(value []byte)) (ok bool) {
	at := SkipSpace(data, 0)
	if !has(data, at, '[') {
		return false
	}
	at = SkipSpace(data, at+1)
	for more := !has(data, at, ']'); more; {
		end, _ := ValueEnd(data, at)
		if end < 0 {
			return false
		}
		visit(data[at:end:end])
		at, more = pastComma(data, end)
	}
	return closes(data, at, ']')
}

// Get returns the value at a path of keys, or nil. Of two members with one key the last counts.
func Get(data []byte, path ...string) json.RawMessage {
	for _, wanted := range path {
		var found []byte
		Members(data, func(key, value []byte) {
			if string(key) == wanted {
				found = value
			}
		})
		data = found
	}
	return data
}

// TextAt returns the text at a path of keys, or "".
func TextAt(data []byte, path ...string) string {
	text, _ := Text(Get(data, path...))
	return text
}

// Absent reports whether a member is missing or null.
func Absent(value []byte) bool { return len(value) == 0 || string(value) == "null" }

// IsObject reports whether a value begins as an object does.
func IsObject(value []byte) bool { return has(value, SkipSpace(value, 0), '{') }

// SkipSpace returns the first position from at that is not white space.
func SkipSpace(data []byte, at int) int {
	for at < len(data) && isSpace(data[at]) {
		at++
	}
	return at
}

// ValueEnd returns the end and the depth of the value that begins at start. The end is -1 if data
// stops first. A bare number or word needs something after it.
func ValueEnd(data []byte, start int) (end, deepest int) {
	if has(data, start, '"') {
		return stringEnd(data, start), 0
	}
	if !has(data, start, '{') && !has(data, start, '[') {
		return wordEnd(data, start), 0
	}
	depth := 0
	for at := start; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = stringEnd(data, at) - 1
			if at < 0 {
				return -1, 0
			}
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
			if depth == 0 {
				return at + 1, deepest
			}
		}
	}
	return -1, 0
}

func wordEnd(data []byte, start int) int {
	for at := start; at < len(data); at++ {
		if c := data[at]; c == ',' || c == '}' || c == ']' || isSpace(c) {
			if at == start {
				break
			}
			return at
		}
	}
	return -1
}

// stringEnd returns the end of the string whose opening quote is at start, or -1.
func stringEnd(data []byte, start int) int {
	for at := start + 1; ; at++ {
		quote := bytes.IndexByte(data[at:], '"')
		if quote < 0 {
			return -1
		}
		at += quote
		backslashes := 0
		for data[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at + 1
		}
		at = pastEscapedQuotes(data, at+1) - 1
	}
}

// pastEscapedQuotes skips text in which every quote follows exactly one backslash. Where one quote is
// escaped many are, as in source code, and this is quicker than a search for each.
func pastEscapedQuotes(data []byte, at int) int {
	var before marks // the backslashes of the word before; none count at first, since a quote precedes it
	for ; at+wordBytes <= len(data); at += wordBytes {
		w := wordAt(data, at)
		backslashes := w.equal('\\')
		oneBack, twoBack := backslashes<<8|before>>56, backslashes<<16|before>>48
		if others := w.equal('"') & (^oneBack | twoBack); others != 0 {
			return at + others.first()
		}
		before = backslashes
	}
	return at
}

func keyOf(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') >= 0 {
		text, _ := Text(quoted)
		return []byte(text)
	}
	return quoted[1 : len(quoted)-1]
}

func pastComma(data []byte, at int) (next int, found bool) {
	at = SkipSpace(data, at)
	if has(data, at, ',') {
		return SkipSpace(data, at+1), true
	}
	return at, false
}

func closes(data []byte, at int, bracket byte) bool {
	return has(data, at, bracket) && SkipSpace(data, at+1) == len(data)
}

func has(data []byte, at int, c byte) bool { return at < len(data) && data[at] == c }

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }
