package wrap

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/config"
)

// The command's own token moves into the list as it is, so its quotes and escapes come back with it. Two more
// facts are kept in the form of the new text:
//
//   - A list that was there, and empty, has a space after the last new item. One that wrap made has none.
//   - In YAML, the launcher has no quotes if the command had none, though the command may need them in a list.

func (d *document) wrap(e entry, launcher string) plan {
	words := e.words()
	switch {
	case !e.isStdio():
		return needless("it is not a stdio server")
	case e.wrapping() > 0:
		return needless("it is wrapped already")
	case mcpkeepProgram.MatchString(words[0]) || words[0] == launcher:
		return needless("it runs mcpkeep already")
	case d.config.Dialect == config.OpenCode && !e.command.is(list):
		return refused("opencode needs its command to be a list")
	}
	if why := cmp.Or(e.uneditable(1), e.obstacle()); why != "" {
		return refused(why)
	}
	prefix := []string{launcher, "run", "--lazy", "--name", e.name, "--"}
	p := plan{Outcome: Outcome{After: slices.Concat(prefix, words)}}
	tokens := make([]string, len(prefix))
	for i, word := range prefix {
		tokens[i] = quote(word)
	}
	if e.command.is(list) {
		p.edits = []edit{d.prepend(e.args.value, tokens)}
		return p
	}
	moved := d.token(e.command.value)
	if d.syntax == inYAML && isPlain(moved) {
		if !standsPlain(launcher, e.command.bracketed) {
			return refused("mcpkeep's path needs quotes in YAML; put this entry's command in quotes first")
		}
		tokens[0] = launcher
		if (e.args.value == nil || e.args.value.bracketed) && !plainInBrackets.MatchString(moved) {
			moved = "'" + strings.ReplaceAll(moved, "'", "''") + "'"
		}
	}
	p.edits = []edit{{e.command.value.start, e.command.end, tokens[0]}}
	tokens = append(tokens[1:], moved)
	if e.args.value == nil {
		p.edits = append(p.edits, d.addArgs(e.command, "["+strings.Join(tokens, ", ")+"]"))
	} else {
		p.edits = append(p.edits, d.prepend(e.args.value, tokens))
	}
	return p
}

// quote writes a string that JSON, YAML and TOML all read alike.
func quote(word string) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(word) // any string can be
	return strings.TrimSpace(b.String())
}

func (d *document) token(v *value) string { return d.text[v.start:v.end] }

// prepend puts tokens at the start of a list, laid out as its first item is.
func (d *document) prepend(to *value, tokens []string) edit {
	if len(to.items) == 0 {
		return insert(to.start+len("["), strings.Join(tokens, ", ")+" ")
	}
	at, between := to.items[0].start, ","+spaceBefore(d.text, to.items[0].start)
	if !to.bracketed {
		at, between = to.start, spaceBefore(d.text, to.start) // the first dash
		for i, token := range tokens {
			tokens[i] = "- " + token
		}
	}
	return insert(at, strings.Join(tokens, between)+between)
}

// addArgs adds the key after the command: beside it between brackets, and otherwise on the next line.
func (d *document) addArgs(command field, list string) edit {
	pair := map[syntax]string{inJSON: `"args": `, inYAML: "args: ", inTOML: command.dotted + "args = "}[d.syntax] + list
	if command.bracketed {
		return insert(command.end, ","+spaceBefore(d.text, command.start)+pair)
	}
	indent := d.text[lineStart(d.text, command.start):command.start]
	if d.syntax == inYAML { // the key may follow a dash
		indent = strings.Repeat(" ", utf8.RuneCountInString(indent))
	}
	end := lineEnd(d.text, command.end)
	lineBreak := breakBefore(d.text, skip(d.text, end, lineBreaks))
	return insert(end, cmp.Or(lineBreak, "\n")+indent+pair)
}

func (d *document) unwrap(e entry) plan {
	count := e.wrapping()
	if count == 0 {
		return needless("it is not wrapped")
	}
	if why := e.uneditable(count); why != "" {
		return refused(why)
	}
	p := plan{Outcome: Outcome{After: e.words()[count:]}}
	if !e.command.is(list) {
		moved := e.args.items[count-1]
		token := d.token(moved)
		wasPlain := d.syntax == inYAML && isPlain(d.token(e.command.value)) && token[0] == '\''
		if wasPlain && !plainInBrackets.MatchString(moved.text) && standsPlain(moved.text, e.command.bracketed) {
			token = moved.text
		}
		p.edits = []edit{{e.command.value.start, e.command.end, token}}
	}
	if e.args.value.bracketed {
		p.edits = append(p.edits, d.dropBracketed(e.args, count)...)
	} else {
		p.edits = append(p.edits, d.dropDashed(e.args, count)...)
	}
	return p
}

// dropBracketed deletes the first items of a list, each with its comma, and keeps any comment among them.
func (d *document) dropBracketed(args field, count int) (edits []edit) {
	items := args.items
	first, last := items[0], items[len(items)-1]
	if count == len(items) && first.start == args.value.start+1 {
		if whole, ok := d.dropArgs(args, last.end+1); ok && d.text[last.end] == ']' {
			return []edit{whole}
		}
	}
	// A formatter has put the items on lines of their own, and the list need not keep those lines.
	inside, closing := args.value.start+1, skip(d.text, last.end, whitespace+",")
	if count == len(items) && first.start > inside && skip(d.text, inside, whitespace) == first.start && d.text[closing] == ']' {
		edits = append(edits, edit{inside, first.start, ""}, edit{last.end, closing, ""})
	}
	for i, item := range items[:count] {
		end, comma := item.end, d.skipComments(item.end)
		switch {
		case d.text[comma] != ',':
			if strings.HasPrefix(d.text[end:], " ") && first.start == args.value.start+1 {
				end++
			}
		case skip(d.text, end, whitespace) < comma:
			edits = append(edits, edit{comma, comma + 1, ""})
		case i == len(items)-1:
			end = comma + 1
		default:
			end = skip(d.text, comma+1, whitespace)
		}
		edits = append(edits, edit{item.start, end, ""})
	}
	return edits
}

func (d *document) skipComments(at int) int {
	for {
		at = skip(d.text, at, whitespace)
		switch rest := d.text[at:]; {
		case strings.HasPrefix(rest, "#"), strings.HasPrefix(rest, "//"):
			at = lineEnd(d.text, at)
		case strings.HasPrefix(rest, "/*"):
			at += len("/*") + strings.Index(rest[len("/*"):], "*/") + len("*/")
		default:
			return at
		}
	}
}

// dropArgs undoes addArgs, unless the user has since put something in the way.
func (d *document) dropArgs(args field, end int) (_ edit, ok bool) {
	if strings.ContainsAny(d.text[args.value.start:args.items[len(args.items)-1].start], lineBreaks) {
		return edit{}, false
	}
	if args.bracketed {
		comma := skipBack(d.text, args.start, whitespace) - 1
		inComment := strings.ContainsAny(d.text[comma:args.start], lineBreaks) && d.endsInComment(comma)
		return edit{comma, end, ""}, d.text[comma] == ',' && !inComment
	}
	start := lineStart(d.text, args.start)
	alone := skip(d.text, start, blanks) == args.start && skip(d.text, end, blanks) == lineEnd(d.text, end)
	return edit{start - len(breakBefore(d.text, start)), lineEnd(d.text, end), ""}, alone
}

var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'`)

// endsInComment reports whether the comma that ends a line belongs to a comment, and so follows no value.
func (d *document) endsInComment(comma int) bool {
	line := quotedText.ReplaceAllString(d.text[lineStart(d.text, comma):comma], "")
	return strings.Contains(line, "//") && d.syntax == inJSON || strings.Contains(line, " #")
}

// dropDashed deletes the first items of a YAML list that has a line for each, and keeps their comments.
func (d *document) dropDashed(args field, count int) (edits []edit) {
	for _, item := range args.items[:count] {
		dash := skipBack(d.text, item.start, whitespace) - 1
		rest := skip(d.text, item.end, blanks)
		if rest == lineEnd(d.text, rest) {
			dash = lineStart(d.text, dash) - len(breakBefore(d.text, dash))
		}
		edits = append(edits, edit{dash, rest, ""})
	}
	if count == len(args.items) {
		colon := args.start + strings.IndexByte(d.text[args.start:], ':')
		edits = append([]edit{insert(colon+1, " []")}, edits...)
	}
	return edits
}
