package wrap

import (
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/tailscale/hujson"

	"github.com/mcpkeep/mcpkeep/config"
)

type syntax int

const (
	inJSON syntax = iota
	inYAML
	inTOML
)

type kind int

const (
	null kind = iota
	scalar
	list
	table
)

// A value is a part of a file in any of the syntaxes, and where it is. Only a scalar has an end.
type value struct {
	kind       kind
	start, end int
	text       string
	items      []*value
	fields     []field
	// bracketed is true of a list or table between brackets, whose parts are set apart by commas.
	bracketed bool
	// fixed says why the value cannot be edited in place, if it cannot.
	fixed string
}

type field struct {
	key string
	// start is that of the key. In TOML, dotted is the text of its parts before the last.
	start  int
	dotted string
	// bracketed is true of a field whose neighbours are set apart by commas, and not by lines.
	bracketed bool
	*value
}

// field returns one with no value if the key is missing.
func (v *value) field(key string) field {
	if v != nil {
		for _, f := range v.fields {
			if f.key == key {
				return f
			}
		}
	}
	return field{}
}

func (v *value) get(key string) *value { return v.field(key).value }

func (v *value) is(k kind) bool { return v != nil && v.kind == k }

func parse(path string, dialect config.Dialect, text string) (*value, syntax, error) {
	data := withoutBareCR(text)
	if tree, err := hujson.Parse(append(data, '\n')); err == nil { // a last // comment needs its newline
		return fromJSON(tree), inJSON, nil
	}
	root, err := parseTOML(data)
	if err == nil || dialect == config.Codex || strings.EqualFold(filepath.Ext(path), ".toml") {
		return root, inTOML, err
	}
	root, err = parseYAML(data)
	return root, inYAML, err
}

func fromJSON(tree hujson.Value) *value {
	v := &value{start: tree.StartOffset, end: tree.EndOffset, bracketed: true}
	switch content := tree.Value.(type) {
	case *hujson.Object:
		v.kind = table
		for _, m := range content.Members {
			v.fields = append(v.fields, field{
				key: fromJSON(m.Name).text, start: m.Name.StartOffset, bracketed: true, value: fromJSON(m.Value),
			})
		}
	case *hujson.Array:
		v.kind = list
		for _, element := range content.Elements {
			v.items = append(v.items, fromJSON(element))
		}
	case hujson.Literal:
		if content.Kind() != 'n' {
			v.kind, v.text = scalar, content.String()
		}
	}
	return v
}

type tomlTree struct {
	text   string
	tables map[tomlPlace]*value
}

type tomlPlace struct {
	parent *value
	key    string
}

func parseTOML(data []byte) (*value, error) {
	t := tomlTree{text: string(data), tables: map[tomlPlace]*value{}}
	root := &value{kind: table}
	current := root
	var parser unstable.Parser
	parser.Reset(data)
	for parser.NextExpression() {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.KeyValue:
			t.assign(current, expression, false)
		case unstable.Table:
			current = root
			for parts := expression.Key(); parts.Next(); {
				current = t.enter(current, parts.Node())
			}
		default: // no dialect has servers in an array of tables
			current = &value{kind: table}
		}
	}
	return root, parser.Error()
}

func (t tomlTree) enter(parent *value, key *unstable.Node) *value {
	place := tomlPlace{parent, string(key.Data)}
	if t.tables[place] == nil {
		t.tables[place] = &value{kind: table, start: int(key.Raw.Offset)}
		parent.fields = append(parent.fields, field{key: place.key, value: t.tables[place]})
	}
	return t.tables[place]
}

func (t tomlTree) assign(parent *value, pair *unstable.Node, bracketed bool) {
	start := int(pair.Raw.Offset)
	for parts := pair.Key(); parts.Next(); {
		key := parts.Node()
		if !parts.IsLast() {
			parent = t.enter(parent, key)
			continue
		}
		at := skip(t.text, int(key.Raw.Offset+key.Raw.Length), blanks+"=") // the parser gives a list no place
		parent.fields = append(parent.fields, field{
			key: string(key.Data), start: start, dotted: t.text[start:key.Raw.Offset], bracketed: bracketed,
			value: t.value(pair.Value(), at),
		})
	}
}

func (t tomlTree) value(n *unstable.Node, at int) *value {
	v := &value{start: at, bracketed: true}
	switch n.Kind {
	case unstable.Array:
		v.kind = list
		for children := n.Children(); children.Next(); {
			v.items = append(v.items, t.value(children.Node(), at))
		}
	case unstable.InlineTable:
		v.kind = table
		for children := n.Children(); children.Next(); {
			t.assign(v, children.Node(), true)
		}
	default:
		v.kind, v.text = scalar, string(n.Data)
		v.start, v.end = int(n.Raw.Offset), int(n.Raw.Offset+n.Raw.Length)
	}
	return v
}
