package config

import (
	"bytes"
	"sort"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var hujsonError = lazy.Regexp(`(?s)^hujson: line (\d+), column (\d+): (.*)`)

func looksLikeJSON(text []byte) bool {
	start := bytes.TrimSpace(text)
	return bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("//")) || bytes.HasPrefix(start, []byte("/*"))
}

// isWholeJSON reports whether text cannot be half of a save, since it is JSON and has its closing brace.
func isWholeJSON(text []byte) bool {
	if !looksLikeJSON(text) {
		return false
	}
	_, err := parseJSON(text)
	return err == nil
}

// parseJSON accepts comments and trailing commas.
func parseJSON(data []byte) (*node, error) {
	lineStarts := indexLines(data)
	if at := jsonOverflow(data); at >= 0 {
		return nil, tooDeep(lineStarts.lineOf(at))
	}
	value, err := hujson.Parse(append(bytes.Clone(data), '\n')) // a last // comment needs its newline
	if err == nil {
		return lineStarts.convert(value), nil
	}
	parts := hujsonError().FindStringSubmatch(err.Error())
	if parts == nil {
		return nil, Problem{Message: "not valid JSON"}
	}
	line, _ := strconv.Atoi(parts[1])
	message := parts[3]
	if strings.HasPrefix(message, "invalid literal") { // what follows may be a secret
		message = `a value needs straight double quotes, on one line, with each \ doubled`
	}
	line = min(line, len(lineStarts))
	if rest := data[lineStarts[line-1]:]; bytes.ContainsAny(bytes.SplitN(rest, []byte("\n"), 2)[0], falseSpaces) {
		message += "; the line has " + falseSpace
	}
	return nil, Problem{Line: line, Message: "not valid JSON at column " + parts[2] + ": " + message}
}

// jsonOverflow returns the offset at which nesting passes the limit, or -1. hujson has no limit of its own.
func jsonOverflow(data []byte) int {
	depth := 0
	skipPast := func(from int, end string) int {
		if i := bytes.Index(data[from:], []byte(end)); i >= 0 {
			return from + i + len(end) - 1
		}
		return len(data)
	}
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case bytes.HasPrefix(data[i:], []byte("//")):
			i = skipPast(i, "\n")
		case bytes.HasPrefix(data[i:], []byte("/*")):
			i = skipPast(i+2, "*/")
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			depth++
			if depth > maxDepth {
				return i
			}
		}
	}
	return -1
}

// A lineIndex holds the offset at which each line starts.
type lineIndex []int

func indexLines(data []byte) (starts lineIndex) {
	offset := 0
	for line := range bytes.Lines(data) {
		starts = append(starts, offset)
		offset += len(line)
	}
	return starts
}

func (starts lineIndex) lineOf(offset int) int { return sort.SearchInts(starts, offset+1) }

func (starts lineIndex) convert(v hujson.Value) *node {
	n := &node{line: starts.lineOf(v.StartOffset)}
	switch value := v.Value.(type) {
	case *hujson.Object:
		n.kind = mapping
		for _, m := range value.Members {
			key := starts.convert(m.Name)
			n.members = append(n.members, member{key.text, key.line, starts.convert(m.Value)})
		}
	case *hujson.Array:
		n.kind = list
		for _, element := range value.Elements {
			n.items = append(n.items, starts.convert(element))
		}
	case hujson.Literal:
		if value.Kind() != 'n' {
			n.kind, n.text = scalar, value.String()
		}
	}
	return n
}
