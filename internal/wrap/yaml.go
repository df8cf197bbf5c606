package wrap

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

const (
	shared   = "it shares its command or arguments through a YAML anchor; write them out in the entry"
	unplaced = "its command or first argument is written over several lines, or with a tag; write it on one"
)

// A yamlTree turns the parser's lines and columns into offsets.
type yamlTree struct {
	text     string
	lines    []int
	anchored map[*yaml.Node]*value
	aliased  map[*yaml.Node]bool
	// last is the latest place that was worked out, so that one long line is walked only once.
	last struct{ line, column, offset int }
}

// The parser counts all of these as line breaks.
var yamlBreak = regexp.MustCompile(`[\n\x{85}\x{2028}\x{2029}]`)

func parseYAML(data []byte) (*value, error) {
	t := &yamlTree{text: string(data), lines: []int{0}, anchored: map[*yaml.Node]*value{}, aliased: map[*yaml.Node]bool{}}
	for _, at := range yamlBreak.FindAllIndex(data, -1) {
		t.lines = append(t.lines, at[1])
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return nil, errors.New("not valid YAML") // the parser's message may quote a secret
		}
		if len(document.Content) > 0 && document.Content[0].Kind == yaml.MappingNode {
			t.findAliases(&document)
			return t.value(document.Content[0], ""), nil
		}
	}
}

func (t *yamlTree) findAliases(n *yaml.Node) {
	t.aliased[n.Alias] = true
	for _, child := range n.Content {
		t.findAliases(child)
	}
}

func (t *yamlTree) offset(n *yaml.Node) int {
	at := &t.last
	if at.line != n.Line || at.column > n.Column {
		at.line, at.column, at.offset = n.Line, 1, t.lines[min(n.Line, len(t.lines))-1]
	}
	for ; at.column < n.Column; at.column++ {
		_, size := utf8.DecodeRuneInString(t.text[at.offset:])
		at.offset += size
	}
	return at.offset
}

// value converts n. All that lies within a node that is used elsewhere too is fixed.
func (t *yamlTree) value(n *yaml.Node, fixed string) *value {
	if n.Kind == yaml.AliasNode {
		return t.anchored[n.Alias] // the loader has refused an alias within its own anchor
	}
	if t.aliased[n] {
		fixed = shared
	}
	v := &value{start: t.offset(n), bracketed: n.Style&yaml.FlowStyle != 0, fixed: fixed}
	t.anchored[n] = v
	switch {
	case n.Kind == yaml.MappingNode:
		t.fill(v, n)
		return v
	case n.Kind == yaml.SequenceNode:
		v.kind = list
		for _, item := range n.Content {
			v.items = append(v.items, t.value(item, fixed))
		}
	case n.Tag != "!!null":
		v.kind = scalar
	}
	v.text, v.end = n.Value, v.start+len(t.token(n, v.start))
	if v.fixed == "" && (n.Anchor != "" || n.Style&yaml.TaggedStyle != 0 || v.kind == scalar && v.end == v.start) {
		v.fixed = unplaced
	}
	return v
}

func (t *yamlTree) fill(v *value, n *yaml.Node) {
	v.kind = table
	var merged []*value
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		f := field{key: key.Value, bracketed: v.bracketed}
		f.start = t.value(key, v.fixed).start
		if f.value = t.value(n.Content[i+1], v.fixed); key.Tag == "!!merge" {
			merged = append(append(merged, f.value), f.items...)
		} else {
			v.fields = append(v.fields, f)
		}
	}
	taken := map[string]bool{}
	for _, f := range v.fields {
		taken[f.key] = true
	}
	for _, source := range merged {
		for _, f := range source.fields {
			if !taken[f.key] {
				v.fields, taken[f.key] = append(v.fields, f), true
			}
		}
	}
}

var quotedOnOneLine = regexp.MustCompile(`^(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\n]|'')*')`)

// token returns a scalar as it is written, if that is on one line.
func (t *yamlTree) token(n *yaml.Node, at int) string {
	if n.Style == 0 && strings.HasPrefix(t.text[at:], n.Value) {
		return n.Value
	}
	if n.Style&(yaml.DoubleQuotedStyle|yaml.SingleQuotedStyle) != 0 {
		return quotedOnOneLine.FindString(t.text[at:])
	}
	return ""
}

// standsPlain reports whether YAML reads text, with no quotes, as that text.
func standsPlain(text string, bracketed bool) bool {
	source := "k: " + text
	if bracketed {
		source = "{" + source + "}"
	}
	var read map[string]yaml.Node
	return yaml.Unmarshal([]byte(source), &read) == nil && read["k"].Kind == yaml.ScalarNode && read["k"].Value == text
}

// Parsers differ on what else may be plain between brackets.
var plainInBrackets = regexp.MustCompile(`^[\w./~\\ -]+$`)

func isPlain(token string) bool { return token[0] != '"' && token[0] != '\'' }
