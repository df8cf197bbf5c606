package render

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// defaultMaxCharacters is about 12,000 tokens of English, so several such results fit in a model's context.
const defaultMaxCharacters = 50_000

// A draft is one outcome as it is being rendered. Its blocks become lines of one text.
type draft struct {
	Renderer
	blocks      []string
	images      []placedImage
	imagesLeft  int
	attachments int
}

type placedImage struct {
	Part
	after int // the block that describes it
}

func (d *draft) add(block string) {
	if block != "" {
		d.blocks = append(d.blocks, block)
	}
}

// parts joins the blocks, cuts the text if it is too long, and splits it where the images go.
// Those that were described in what is cut out follow the notice of the cut.
func (d *draft) parts() (parts []Part) {
	var joined strings.Builder
	ends := make([]int, len(d.blocks))
	for i, block := range d.blocks {
		if i > 0 {
			joined.WriteByte('\n')
		}
		joined.WriteString(redact.WithoutTags(strings.ToValidUTF8(block, "\uFFFD")))
		ends[i] = joined.Len()
	}
	whole := cmp.Or(joined.String(), "(no content)")
	c := d.cutOf(whole)
	text, done := whole[:c.start]+c.notice+whole[c.end:], 0
	takeText := func(end int) {
		if piece := text[done:end]; done == 0 || strings.TrimSpace(piece) != "" { // providers refuse blank text
			parts = append(parts, Part{Text: piece})
		}
		done = end
	}
	for _, image := range d.images {
		takeText(c.moved(ends[image.after]))
		parts = append(parts, image.Part)
	}
	takeText(len(text))
	return parts
}

// A cut puts a notice in the place of a text's bytes from start to end.
type cut struct {
	start, end int
	notice     string
}

// moved returns where an offset of the whole text is after the cut.
func (c cut) moved(offset int) int {
	if offset <= c.start {
		return offset
	}
	return c.start + len(c.notice) + max(offset-c.end, 0)
}

// cutOf keeps a text's head and tail, since a log has its news at the end. It says as much as there is room for.
func (r Renderer) cutOf(text string) cut {
	limit, length := cmp.Or(max(r.MaxCharacters, 0), defaultMaxCharacters), utf8.RuneCountInString(text)
	if length <= limit {
		return cut{start: len(text), end: len(text)}
	}
	path, err := r.save("text/plain", []byte(text))
	full := func(leftOut, start int) string {
		const askForLess = "To get them, ask for less at a time, with a filter or a range, " +
			"but do not repeat a call that changes something."
		advice := fmt.Sprintf("The whole text is in %s, where they begin on line %d, at byte %d. "+
			"Search that file, or read it in pieces.", path, strings.Count(text[:start], "\n")+1, start)
		if err != nil {
			advice = fmt.Sprintf("They could not be saved: %v. %s", err, askForLess)
		} else if path == "" {
			advice = askForLess
		}
		return fmt.Sprintf("\n[%d characters left out. %s]\n", leftOut, advice)
	}
	brief := func(leftOut, _ int) string { return fmt.Sprintf("\n[%d characters left out]\n", leftOut) }
	for _, notice := range []func(leftOut, start int) string{full, brief} {
		if kept := limit - utf8.RuneCountInString(notice(length, len(text))); kept > 0 { // which is its longest
			start := offset(text, kept-kept/2)
			return cut{start, offset(text, length-kept/2), notice(length-kept, start)}
		}
	}
	return cut{start: offset(text, limit), end: len(text)}
}

// offset returns where the character with that index begins.
func offset(text string, index int) int {
	for i := range text {
		if index--; index < 0 {
			return i
		}
	}
	return len(text)
}
