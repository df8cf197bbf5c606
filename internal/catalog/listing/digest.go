package listing

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"slices"

	fastjson "github.com/segmentio/encoding/json"
)

// Digest identifies JSON by its meaning. Spacing, escapes and the order of keys, which some servers
// shuffle, do not count. Digests are stored, so the way that they are made must never change.
type Digest [sha256.Size]byte

// Digests identify a tool's definition.
type Digests struct {
	// Contract covers the title, description, schemas and annotations.
	Contract Digest
	// Whole covers those, and the name, _meta, icons and execution.
	Whole Digest
}

// Digests computes t's digests.
func (t *Tool) Digests() Digests {
	const usualSize = 512
	encoded := make([]byte, 0, usualSize)
	encoded = appendSized(encoded, tagString, t.Title)
	encoded = appendSized(encoded, tagString, t.Description)
	encoded = appendJSON(encoded, t.InputSchema, t.OutputSchema, t.Annotations)
	contract := sha256.Sum256(encoded)

	encoded = append(encoded[:0], contract[:]...)
	encoded = appendSized(encoded, tagString, t.Name)
	encoded = appendJSON(encoded, t.Meta, t.Icons, t.Execution)
	return Digests{Contract: contract, Whole: sha256.Sum256(encoded)}
}

// SameJSON reports whether two values have one meaning, as a [Digest] has it.
func SameJSON(a, b json.RawMessage) bool {
	return bytes.Equal(appendJSON(nil, a), appendJSON(nil, b))
}

// Each encoded value begins with a tag, and shows where it ends, so no two share an encoding.
const (
	tagAbsent  = '-'
	tagString  = '"'
	tagLiteral = '#' // a number as it was written, true, false or null
	tagList    = '['
	tagListEnd = ']'
	tagObject  = '{'
)

func appendSized[T string | []byte](encoded []byte, tag byte, text T) []byte {
	encoded = append(encoded, tag)
	encoded = binary.AppendUvarint(encoded, uint64(len(text)))
	return append(encoded, text...)
}

func appendJSON(encoded []byte, values ...json.RawMessage) []byte {
	for _, value := range values {
		tokens := fastjson.NewTokenizer(value)
		if !tokens.Next() {
			encoded = append(encoded, tagAbsent)
			continue
		}
		encoded = appendValue(encoded, tokens)
	}
	return encoded
}

// appendValue encodes the value that begins at the current token, and stops on its last token.
// It recurses no deeper than maxNesting, which every tool has been held to.
func appendValue(encoded []byte, tokens *fastjson.Tokenizer) []byte {
	switch {
	case tokens.Delim == '{':
		return appendObject(encoded, tokens)
	case tokens.Delim == '[':
		encoded = append(encoded, tagList)
		for nextElement(tokens) {
			encoded = appendValue(encoded, tokens)
		}
		return append(encoded, tagListEnd)
	case tokens.Value.String():
		return appendSized(encoded, tagString, tokens.String())
	default:
		return appendSized(encoded, tagLiteral, []byte(tokens.Value))
	}
}

// nextElement moves to the next key or value, and reports false at the end of the object or list.
func nextElement(tokens *fastjson.Tokenizer) bool {
	for tokens.Next() {
		if tokens.Delim != ',' && tokens.Delim != ':' {
			return tokens.Delim != '}' && tokens.Delim != ']'
		}
	}
	return false
}

// appendObject encodes an object as the hash of its sorted members, so that each is moved only once.
func appendObject(encoded []byte, tokens *fastjson.Tokenizer) []byte {
	type span struct{ start, keyEnd, end int }
	const usualMembers = 8
	members := make([]span, 0, usualMembers)
	objectStart := len(encoded)
	for nextElement(tokens) {
		m := span{start: len(encoded)}
		encoded = appendSized(encoded, tagString, tokens.String())
		m.keyEnd = len(encoded)
		if nextElement(tokens) {
			encoded = appendValue(encoded, tokens)
		}
		m.end = len(encoded)
		members = append(members, m)
	}
	// The sort is stable, since the order of a repeated key decides which value a reader takes.
	slices.SortStableFunc(members, func(a, b span) int {
		return bytes.Compare(encoded[a.start:a.keyEnd], encoded[b.start:b.keyEnd])
	})
	sortedStart := len(encoded)
	for _, m := range members {
		encoded = append(encoded, encoded[m.start:m.end]...)
	}
	sum := sha256.Sum256(encoded[sortedStart:])
	encoded = append(encoded[:objectStart], tagObject)
	return append(encoded, sum[:]...)
}
