package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// Text pasted from a web page or a chat has these where it shows spaces. YAML takes them for letters,
// so a line that is indented with them silently leaves its section.
const (
	falseSpaces = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000"
	falseSpace  = "a no-break or other special space; retype it as a plain one"
)

func parseYAML(data []byte) (*node, error) {
	documents, err := yamlDocuments(data)
	switch {
	case err != nil:
		return nil, locateYAMLError(data, err)
	case len(documents) == 0:
		return &node{line: 1}, nil
	case len(documents) > 1:
		return nil, Problem{Line: documents[1].Line, Message: "a second YAML document; keep everything in one"}
	}
	converted, err := yamlConverter{}.convert(documents[0], 0)
	return converted.node, err
}

// yamlDocuments returns the first two documents that are not empty.
func yamlDocuments(data []byte) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for len(documents) < 2 {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].Tag != "!!null" {
			documents = append(documents, document.Content[0])
		}
	}
	return documents, nil
}

var yamlErrorPrefix = lazy.Regexp(`^yaml: (?:line (\d+): )?`)

func splitYAMLError(err error) (line int, message string) {
	text := err.Error()
	if prefix := yamlErrorPrefix().FindStringSubmatch(text); prefix != nil {
		line, _ = strconv.Atoi(prefix[1])
		text = text[len(prefix[0]):]
	}
	return max(line, 1), text
}

// locateYAMLError finds the line at fault. The parser often names the start of the enclosing block
// instead, so this looks for the shortest run of lines that fails in the same way.
func locateYAMLError(data []byte, err error) Problem {
	line, message := splitYAMLError(err)
	if strings.HasPrefix(message, "exceeded max depth") {
		return tooDeep(line)
	}
	lines := slices.Collect(bytes.Lines(data))
	const searchable = 256 << 10
	line = min(line, len(lines))
	if len(data) <= searchable {
		line += sort.Search(len(lines)-line, func(i int) bool {
			_, err := yamlDocuments(bytes.Join(lines[:line+i], nil))
			if err == nil {
				return false
			}
			_, other := splitYAMLError(err)
			return other == message
		})
	}
	if strings.HasPrefix(message, "unknown anchor") {
		message = "an alias (*name) with no anchor; quote a value that begins with *" // the name may be a password
	}
	switch text := string(lines[line-1]); {
	case strings.ContainsAny(text, falseSpaces):
		message += "; the line has " + falseSpace
	case line > 1 && bytes.ContainsAny(lines[line-2], falseSpaces): // the parser notices a line late
		line, message = line-1, message+"; the line has "+falseSpace
	case strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
		message += "; YAML is indented with spaces, not tabs"
	case strings.Contains(text, "${") && strings.Contains(text, "["):
		message += `; inside [ ], quote a variable: ["${NAME}"]`
	case strings.Contains(text, `:\`):
		message += "; put a Windows path in single quotes"
	}
	return Problem{Line: line, Message: "not valid YAML: " + message}
}

// A yamlConverter remembers anchors. Decoding to yaml.Node skips the library's own alias limits.
type yamlConverter map[*yaml.Node]sized

type sized struct {
	node *node
	size int
}

func (c yamlConverter) convert(y *yaml.Node, depth int) (sized, error) {
	if y.Kind == yaml.AliasNode {
		if known, done := c[y.Alias]; done {
			return known, nil
		}
		return sized{}, Problem{Line: y.Line, Message: "an alias refers to its own anchor"}
	}
	if depth > maxDepth {
		return sized{}, tooDeep(y.Line)
	}
	const perNode = 16
	n := &node{line: y.Line}
	result := sized{n, perNode + len(y.Value)}
	children := make([]*node, len(y.Content))
	for i, child := range y.Content {
		converted, err := c.convert(child, depth+1)
		if err != nil {
			return sized{}, err
		}
		children[i], result.size = converted.node, result.size+converted.size
		if result.size > maxExpandedBytes {
			return sized{}, Problem{
				Line:    child.Line,
				Message: fmt.Sprintf("aliases expand past the limit of %d MiB", maxExpandedBytes>>20),
			}
		}
	}
	switch {
	case !strings.HasPrefix(y.ShortTag(), "!!"):
		return sized{}, Problem{Line: y.Line, Message: "YAML tags are not supported; quote a value that begins with !"}
	case y.Kind == yaml.SequenceNode:
		n.kind, n.items = list, children
	case y.Kind == yaml.MappingNode:
		if err := fillMapping(n, y, children); err != nil {
			return sized{}, err
		}
	case y.Tag != "!!null":
		n.kind, n.text = scalar, y.Value
	default:
		n.text = y.Value // an argument may be the word null, or ~
	}
	if y.Anchor != "" {
		c[y] = result
	}
	return result, nil
}

func fillMapping(n *node, y *yaml.Node, children []*node) error {
	n.kind = mapping
	var merged []*node
	taken := map[string]bool{}
	for i := 0; i < len(children); i += 2 {
		key, value := children[i], children[i+1]
		switch {
		case y.Content[i].Tag == "!!merge":
			merged = append(merged, value.elements()...)
		case key.kind == list || key.kind == mapping:
			return Problem{Line: key.line, Message: "a key must be a single value; quote a value that begins with {"}
		case y.Content[i].Style == 0 && strings.Trim(key.text, falseSpaces) != key.text:
			return Problem{Line: key.line, Message: "a key has beside it " + falseSpace}
		case y.Content[i].Style == 0 && strings.HasPrefix(key.text, "//"):
			return Problem{Line: key.line, Message: "a YAML comment begins with #, not //"}
		default:
			n.members, taken[key.text] = append(n.members, member{key.text, y.Content[i].Line, value}), true
		}
	}
	for _, source := range merged {
		if source.kind != mapping {
			return Problem{Line: y.Line, Message: "<< can merge only a mapping"}
		}
		for _, m := range source.members {
			if !taken[m.key] {
				n.members, taken[m.key] = append(n.members, m), true
			}
		}
	}
	return nil
}
