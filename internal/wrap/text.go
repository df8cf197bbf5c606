package wrap

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// encoded is a file's text in UTF-8, with its own line ends, and the way back to its bytes.
type encoded struct {
	text     string
	mark     string
	encoding encoding.Encoding
}

func decode(content []byte) (encoded, error) {
	e := encoded{encoding: encoding.Nop}
	for mark, named := range map[string]encoding.Encoding{
		"\xef\xbb\xbf": encoding.Nop,
		"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	} {
		if bytes.HasPrefix(content, []byte(mark)) {
			e.mark, e.encoding = mark, named
		}
	}
	text, err := e.encoding.NewDecoder().Bytes(content[len(e.mark):])
	if e.text = string(text); err != nil || !bytes.Equal(e.encode(e.text), content) {
		return e, errors.New("some characters are not valid in the file's encoding; save it as UTF-8")
	}
	return e, nil
}

func (e encoded) encode(text string) []byte {
	content, _ := e.encoding.NewEncoder().String(text) // UTF-16 has every character
	return []byte(e.mark + content)
}

// An edit replaces text[start:end].
type edit struct {
	start, end int
	text       string
}

func insert(at int, text string) edit { return edit{at, at, text} }

// splice makes edits, of which two may share some of what they delete.
func splice(text string, edits []edit) string {
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var b strings.Builder
	done := 0
	for _, e := range edits {
		b.WriteString(text[done:max(done, e.start)])
		b.WriteString(e.text)
		done = max(done, e.end)
	}
	return b.String() + text[done:]
}

const (
	blanks     = " \t"
	lineBreaks = "\r\n"
	whitespace = blanks + lineBreaks
)

// skip returns the first offset from at on that is not one of the characters, and skipBack does so backwards.
func skip(text string, at int, characters string) int {
	return len(text) - len(strings.TrimLeft(text[at:], characters))
}

func skipBack(text string, at int, characters string) int {
	return len(strings.TrimRight(text[:at], characters))
}

func lineEnd(text string, at int) int {
	if i := strings.IndexAny(text[at:], lineBreaks); i >= 0 {
		return at + i
	}
	return len(text)
}

func lineStart(text string, at int) int { return strings.LastIndexAny(text[:at], lineBreaks) + 1 }

// breakBefore returns the line break that ends the line above the one holding at. It is empty on the first line.
func breakBefore(text string, at int) string {
	above := text[:lineStart(text, at)]
	if strings.HasSuffix(above, "\r\n") {
		return "\r\n"
	}
	return above[max(len(above)-1, 0):]
}

// spaceBefore returns a line break and an indent if the token at that offset begins its line, or else one space.
func spaceBefore(text string, at int) string {
	start := skipBack(text, at, blanks)
	if start == 0 || !strings.Contains(lineBreaks, text[start-1:start]) {
		return " "
	}
	return breakBefore(text, at) + text[start:at]
}

// withoutBareCR returns text of the same length that the parsers accept.
func withoutBareCR(text string) []byte {
	data := []byte(text)
	for i, c := range data {
		if c == '\r' && !strings.HasPrefix(text[i:], "\r\n") {
			data[i] = '\n'
		}
	}
	return data
}

func lineStarts(text string) (starts []int) {
	offset := 0
	for line := range bytes.Lines(withoutBareCR(text)) {
		starts = append(starts, offset)
		offset += len(line)
	}
	return starts
}
