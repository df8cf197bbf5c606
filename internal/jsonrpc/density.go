package jsonrpc

import (
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// Decoded into maps and slices, JSON of many tiny values takes up to seventy times its size.
const (
	// These are about what Go spends on a map, and on one value or key, besides its text.
	bytesPerObject, bytesPerValue = 336, 40
	// maxOverhead bounds that, for anything that is decoded whole.
	maxOverhead = 64 << 20
)

// Overhead estimates the memory that decoding takes, besides that of the texts.
func Overhead(data []byte) (size int) {
	for at := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			end, _ := rawjson.ValueEnd(data, at)
			if end < 0 {
				return size
			}
			at = end - 1
		case '{':
			size += bytesPerObject
		case '[', ',':
			size += bytesPerValue
		}
	}
	return size
}

// CheckDensity returns a failure for JSON that has too many values to be decoded.
func CheckDensity(data []byte) *fault.Error {
	if len(data) <= maxOverhead/bytesPerObject || Overhead(data) <= maxOverhead {
		return nil
	}
	return fault.New(fault.Request, fault.TooLarge,
		"the message has so many values that they would take more than the limit of %d MiB to decode", maxOverhead>>20)
}
