// Package textfile reads text as people save it, and returns it as UTF-8 with LF line ends.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// Read accepts UTF-8, or UTF-16 that begins with a byte order mark, and any line ends.
// It refuses input of more than limit bytes, and any other encoding with an [*EncodingError].
func Read(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("larger than the limit of %s", size(limit))
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, &EncodingError{number}
		}
	}
	return text, nil
}

// EachLine is Read for a format of lines. It calls visit with each that is not blank, without the comment
// that # begins, and adds the line's number to its error.
func EachLine(r io.Reader, limit int, visit func(number int, line string) error) error {
	text, err := Read(r, limit)
	if err != nil {
		return err
	}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if strings.TrimSpace(line) == "" {
			continue
		}
		if err := visit(number, line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	return nil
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

// EncodingError reports text in an encoding that it does not declare, and that is not UTF-8.
type EncodingError struct{ Line int }

// Advice is the error's text without its place.
const Advice = "not UTF-8, or UTF-16 with a byte order mark; save the file as UTF-8"

func (e *EncodingError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, Advice) }
