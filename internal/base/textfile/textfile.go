// Package textfile reads text as people save it, and returns it as UTF-8 with LF line ends.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

// ReadFile is Read on a named file.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(f, limit)
}

// Read accepts UTF-8 and UTF-16, with or without a byte order mark, and any line ends.
// It refuses input of more than limit bytes, and any other encoding with an [*EncodingError].
func Read(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("larger than the limit of %s", size(limit))
	}
	if order := utf16Order(data); order != nil {
		if data, err = fromUTF16(data, order); err != nil {
			return nil, err
		}
	}
	data = bytes.TrimLeft(data, "\uFEFF")
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, &EncodingError{number}
		}
	}
	return data, nil
}

func size(n int) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}

// EncodingError reports text in a legacy code page, which cannot be told from another.
type EncodingError struct{ Line int }

// Advice is the error's text without its place.
const Advice = "not UTF-8 or UTF-16 text; save the file as UTF-8"

func (e *EncodingError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, Advice) }

func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	if len(data)%2 != 0 {
		return nil, errors.New("UTF-16 text that ends in the middle of a character")
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	runes, line := utf16.Decode(units), 1
	for i, unit := range utf16.Encode(runes) {
		if unit != units[i] { // half of a surrogate pair, which Decode replaced
			return nil, &EncodingError{line}
		} else if unit == '\n' {
			line++
		}
	}
	return []byte(string(runes)), nil
}
