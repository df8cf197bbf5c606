package rawjson

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/segmentio/encoding/ascii"
)

// Text returns the text of a JSON string, and false for any other value. As in encoding/json, bad UTF-8 and
// half a surrogate pair become U+FFFD. A very long text may share value's bytes, which must then never change.
func Text(value []byte) (text string, ok bool) {
	const sharedFrom = 256 << 10 // below this, a copy is cheap and may free a far larger buffer
	if !has(value, 0, '"') {
		return "", false
	}
	inside, isClosed := bytes.CutSuffix(bytes.TrimRight(value[1:], " \t\r\n"), []byte(`"`))
	switch {
	case !isClosed:
		return "", false
	case !isPlain(inside):
		return unescape(inside)
	case len(inside) < sharedFrom:
		return string(inside), true
	}
	return asString(inside), true
}

// isPlain reports whether the inside of a string is its own text.
func isPlain(inside []byte) bool {
	return bytes.IndexByte(inside, '\\') < 0 && bytes.IndexByte(inside, '"') < 0 && ascii.ValidPrint(inside)
}

// asString spares a copy of bytes that will never change.
func asString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// unescaped holds what each escape of two characters stands for.
var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// unescape reads the inside of a string.
func unescape(inside []byte) (string, bool) {
	if !utf8.Valid(inside) {
		inside = bytes.Map(func(c rune) rune { return c }, inside) // which reads each bad byte as U+FFFD
	}
	text := make([]byte, 0, len(inside))
	for at := 0; at < len(inside); {
		// In source code the runs between escapes are too short to repay a search and a copy for each.
		if at+wordBytes <= len(inside) {
			w := wordAt(inside, at)
			plain := (w.equal('\\') | w.equal('"') | w.below(' ')).first()
			text = binary.LittleEndian.AppendUint64(text, uint64(w))[:len(text)+plain]
			at += plain
			if plain == wordBytes {
				continue
			}
		}
		switch c := inside[at]; {
		case c == '\\' && at+1 < len(inside) && unescaped[inside[at+1]] != 0:
			text = append(text, unescaped[inside[at+1]])
			at += len(`\n`)
		case c == '\\':
			character, size := escapedRune(inside[at:])
			if size == 0 {
				return "", false
			}
			text = utf8.AppendRune(text, character)
			at += size
		case c == '"' || c < ' ':
			return "", false
		default:
			text = append(text, c)
			at++
		}
	}
	return asString(text), true
}

const unitBytes = len(`\u0000`)

// escapedRune reads the \u escape that begins data, or the pair of them. The size is 0 if there is none.
func escapedRune(data []byte) (character rune, size int) {
	first, ok := escapedUnit(data)
	if !ok {
		return 0, 0
	}
	if !utf16.IsSurrogate(first) {
		return first, unitBytes
	}
	second, ok := escapedUnit(data[unitBytes:])
	if pair := utf16.DecodeRune(first, second); ok && pair != utf8.RuneError {
		return pair, 2 * unitBytes
	}
	return utf8.RuneError, unitBytes
}

func escapedUnit(data []byte) (unit rune, ok bool) {
	if len(data) < unitBytes || data[0] != '\\' || data[1] != 'u' {
		return 0, false
	}
	var pair [2]byte
	_, err := hex.Decode(pair[:], data[2:unitBytes])
	return rune(pair[0])<<8 | rune(pair[1]), err == nil
}
