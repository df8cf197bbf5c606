package catalog

import (
	"encoding/json"
	"hash/maphash"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// fingerprint is never zero. It ignores spacing and the order of keys, which some servers shuffle.
func (c *Catalog) fingerprint(t *listing.Tool) uint64 {
	sum := maphash.Comparable(c.seed, [2]string{t.Title, t.Description})
	for _, raw := range []json.RawMessage{t.InputSchema, t.OutputSchema, t.Annotations} {
		tokens := fastjson.NewTokenizer(raw)
		sum = c.mix(sum, c.hashValue(tokens, tokens.Next()))
	}
	return sum | 1
}

func (c *Catalog) mix(a, b uint64) uint64 { return maphash.Comparable(c.seed, [2]uint64{a, b}) }

// hashValue hashes the value that begins at the current token, and stops on its last.
func (c *Catalog) hashValue(tokens *fastjson.Tokenizer, present bool) uint64 {
	if !present {
		return 0
	}
	opener := tokens.Delim
	if opener != '{' && opener != '[' {
		if tokens.Value.String() {
			return c.mix('"', maphash.Bytes(c.seed, tokens.String()))
		}
		return maphash.Bytes(c.seed, tokens.Value)
	}
	sum := uint64(opener)
	for tokens.Next() && tokens.Delim != '}' && tokens.Delim != ']' {
		switch {
		case tokens.Delim == ',':
		case opener == '[':
			sum = c.mix(sum, c.hashValue(tokens, true))
		default:
			key := c.hashValue(tokens, true)
			sum += c.mix(key, c.hashValue(tokens, tokens.Next() && tokens.Next())) //nolint:staticcheck // past the colon, then onto the value
		}
	}
	return sum
}
