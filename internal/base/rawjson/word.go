package rawjson

import (
	"encoding/binary"
	"math/bits"
)

// A word is eight bytes of text that are tested at once. The first is the lowest.
type word uint64

// marks has the high bit set in each byte of a word that passed a test.
type marks uint64

const (
	wordBytes = 8
	eachByte  = 0x0101010101010101
	lowBits   = 0x7f * eachByte
	highBits  = 0x80 * eachByte
)

func wordAt(data []byte, at int) word {
	return word(binary.LittleEndian.Uint64(data[at : at+wordBytes : at+wordBytes]))
}

// below marks the bytes under a limit of up to 0x80. The sum never carries from one byte into the next.
func (w word) below(limit byte) marks {
	return marks(^(w&lowBits + word(0x80-limit)*eachByte | w) & highBits)
}

func (w word) equal(c byte) marks { return (w ^ word(c)*eachByte).below(1) }

func (w word) notASCII() marks { return marks(w & highBits) }

// first returns the place of the first marked byte, or wordBytes.
func (m marks) first() int { return bits.TrailingZeros64(uint64(m)) / 8 }
