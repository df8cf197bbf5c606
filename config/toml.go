package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// parseTOML reads the text twice: the library's parser knows each key's line, and its decoder knows
// the rules that span lines, such as that a table is defined once.
func parseTOML(data []byte) (*node, error) {
	c := tomlConverter{lines: indexLines(data), tables: map[tomlPlace]*node{}}
	root, err := c.document(data)
	if err != nil {
		return nil, err
	}
	var decoded map[string]any
	if err := toml.Unmarshal(data, &decoded); err != nil {
		return nil, tomlProblem(data, err)
	}
	return root, nil
}

// The library quotes the text that it could not read, which may be a secret.
var tomlQuotation = lazy.Regexp(`(?s):? (?:strconv\.|").*`)

func tomlProblem(data []byte, err error) Problem {
	message := tomlQuotation().ReplaceAllString(strings.TrimPrefix(err.Error(), "toml: "), "")
	problem := Problem{Message: "not valid TOML: " + message}
	placed, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return problem
	}
	lines := strings.Split(string(data), "\n")
	problem.Line, _ = placed.Position()
	switch line := lines[min(max(problem.Line, 1), len(lines))-1]; {
	case strings.ContainsAny(line, falseSpaces):
		problem.Message += "; the line has " + falseSpace
	case strings.ContainsAny(line, "“”‘’"):
		problem.Message += "; text needs straight quotes"
	case strings.Contains(line, `:\`):
		problem.Message += "; put a Windows path in single quotes"
	}
	return problem
}

// A tomlConverter builds the tree. It leaves all mistakes but size and depth for the decoder to find.
type tomlConverter struct {
	lines  lineIndex
	tables map[tomlPlace]*node
	keys   int
}

type tomlPlace struct {
	parent *node
	key    string
}

// A tomlTable is a mapping that keys are being added to, and how deep it lies.
type tomlTable struct {
	*node
	depth int
}

func (c *tomlConverter) document(data []byte) (*node, error) {
	root := tomlTable{node: &node{kind: mapping, line: 1}}
	current := root
	var parser unstable.Parser
	parser.Reset(data)
	for parser.NextExpression() {
		var err error
		if expression := parser.Expression(); expression.Kind == unstable.KeyValue {
			err = c.assign(current, expression)
		} else {
			current, err = c.header(root, expression)
		}
		if err != nil {
			return nil, err
		}
	}
	return root.node, nil
}

// header opens the table that [a.b] or [[a.b]] names.
func (c *tomlConverter) header(root tomlTable, header *unstable.Node) (tomlTable, error) {
	parent, last, err := c.follow(root, header)
	if err != nil || header.Kind == unstable.Table {
		return c.enter(parent, last, mapping), err
	}
	array := c.enter(parent, last, list)
	item := &node{kind: mapping, line: last.line}
	array.items = append(array.items, item)
	return tomlTable{item, array.depth + 1}, nil
}

func (c *tomlConverter) assign(table tomlTable, pair *unstable.Node) error {
	parent, last, err := c.follow(table, pair)
	if err != nil {
		return err
	}
	last.value, err = c.value(pair.Value(), last.line, parent.depth+1)
	parent.members = append(parent.members, last)
	return err
}

// follow walks a dotted key up to its last part, which it returns without a value.
func (c *tomlConverter) follow(table tomlTable, keyed *unstable.Node) (tomlTable, member, error) {
	var part member
	for parts := keyed.Key(); parts.Next(); {
		part = member{key: string(parts.Node().Data), line: c.lines.lineOf(int(parts.Node().Raw.Offset))}
		c.keys++
		if c.keys > maxTOMLKeys {
			message := fmt.Sprintf("more keys than the limit of %d", maxTOMLKeys)
			return table, part, Problem{Line: part.line, Message: message}
		}
		if table.depth >= maxDepth {
			return table, part, tooDeep(part.line)
		}
		if !parts.IsLast() {
			table = c.enter(table, part, mapping)
		}
	}
	return table, part, nil
}

// enter returns the table or array under a key, and makes it if need be. A table that is an array's
// name stands for its latest item.
func (c *tomlConverter) enter(parent tomlTable, key member, wanted kind) tomlTable {
	place := tomlPlace{parent.node, key.key}
	child := c.tables[place]
	if child == nil {
		child = &node{kind: wanted, line: key.line}
		c.tables[place] = child
		parent.members = append(parent.members, member{key.key, key.line, child})
	}
	if wanted == mapping && len(child.items) > 0 {
		child = child.items[len(child.items)-1]
	}
	return tomlTable{child, parent.depth + 1}
}

func (c *tomlConverter) value(v *unstable.Node, line, depth int) (*node, error) {
	if v.Raw.Length > 0 {
		line = c.lines.lineOf(int(v.Raw.Offset))
	}
	if depth > maxDepth {
		return nil, tooDeep(line)
	}
	n := &node{kind: scalar, line: line}
	switch v.Kind {
	case unstable.Array:
		n.kind = list
		for children := v.Children(); children.Next(); {
			item, err := c.value(children.Node(), line, depth+1)
			if err != nil {
				return nil, err
			}
			n.items = append(n.items, item)
		}
	case unstable.InlineTable:
		n.kind = mapping
		for children := v.Children(); children.Next(); {
			if err := c.assign(tomlTable{n, depth}, children.Node()); err != nil {
				return nil, err
			}
		}
	case unstable.Integer, unstable.Float:
		n.text = strings.ReplaceAll(string(v.Data), "_", "")
	default:
		n.text = string(v.Data)
	}
	return n, nil
}
