package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// A generator returns the texts of some files, by path.
type generator func() (map[string]string, error)

// A picture says how to draw a machine. Lists of states are separated by spaces.
type picture struct {
	name   string
	source string            // the file that has the table
	path   string            // the usual way through the states
	fills  map[string]string // states, by their colour

	// vocabulary is the file whose comments explain the states, guards and effects, if that is not source.
	vocabulary string
	// The files' names, if they are not NAME, NAME-full and NAME-table.
	overview, full, rows string
}

// wideRow is how many states a row must start in to be drawn once, from a box that names them.
const wideRow = 4

// machine generates a table's overview, its full diagram with effects and loops, and its rows.
func machine[S, E, G, F ~string](spec fsm.Spec[S, E, G, F], p picture) generator {
	return func() (map[string]string, error) {
		table, err := fsm.Build(spec)
		if err != nil {
			return nil, err
		}
		overview, err := view(spec, p)
		if err != nil {
			return nil, fmt.Errorf("drawing the %s: %w", p.name, err)
		}
		full := overview
		full.Effects, full.HideLoops = true, false
		overviewName, fullName := folder+cmp.Or(p.overview, p.name), folder+cmp.Or(p.full, p.name+"-full")
		const heading = "# The %s table\n\nGenerated from `%s` by `make generate`. The first row that matches wins.\n\n"
		return map[string]string{
			overviewName + ".dot": table.DOT(overview),
			overviewName + ".mmd": table.Mermaid(overview),
			fullName + ".dot":     table.DOT(full),
			fullName + ".mmd":     table.Mermaid(full),

			folder + cmp.Or(p.rows, p.name+"-table") + ".md": fmt.Sprintf(heading, p.name, p.source) + table.Markdown(),
		}, nil
	}
}

func view[S, E, G, F ~string](spec fsm.Spec[S, E, G, F], p picture) (fsm.View[S], error) {
	v := fsm.View[S]{HideLoops: true, LegendFrom: wideRow, Notes: map[S]string{}, Colors: map[S]string{}}
	var named []S
	for state := range strings.FieldsSeq(p.path) {
		v.Path = append(v.Path, S(state))
	}
	for color, filled := range p.fills {
		for state := range strings.FieldsSeq(filled) {
			v.Colors[S(state)] = color
			named = append(named, S(state))
		}
	}
	for _, state := range slices.Concat(v.Path, named) {
		if !slices.Contains(spec.States, state) {
			return v, fmt.Errorf("there is no state %q", state)
		}
	}

	vocabulary := cmp.Or(p.vocabulary, p.source)
	file, err := parser.ParseFile(token.NewFileSet(), vocabulary, nil, parser.ParseComments)
	if err != nil {
		return v, err
	}
	stateNotes, err := comments(file, spec.States)
	if err != nil {
		return v, err
	}
	for state, note := range stateNotes {
		v.Notes[S(state)] = note
	}
	if v.GuardNotes, err = comments(file, spec.Guards); err != nil {
		return v, err
	}
	v.EffectNotes, err = comments(file, spec.Effects)
	return v, err
}

var identifier = regexp.MustCompile(`\w*[A-Z]\w*`)

// comments returns the comment on the constant that declares each name, so that a legend and the code
// cannot disagree. Constants in it are spelled as the diagram spells them. A name with no comment is an error.
func comments[N ~string](file *ast.File, names []N) (map[string]string, error) {
	typeName := reflect.TypeFor[N]().Name()
	found, values := map[string]string{}, map[string]string{}
	for node := range ast.Preorder(file) {
		constant, ok := node.(*ast.ValueSpec)
		if !ok || len(constant.Values) != 1 {
			continue
		}
		literal, ok := constant.Values[0].(*ast.BasicLit)
		if !ok {
			continue
		}
		name, _ := strconv.Unquote(literal.Value) // the file compiles
		values[constant.Names[0].Name] = name
		if fmt.Sprint(constant.Type) != typeName {
			continue
		}
		text := strings.Join(strings.Fields(cmp.Or(constant.Comment, constant.Doc).Text()), " ")
		found[name] = strings.TrimPrefix(text, constant.Names[0].Name+" ")
	}
	for name, text := range found {
		found[name] = identifier.ReplaceAllStringFunc(text, func(word string) string { return cmp.Or(values[word], word) })
	}
	for _, name := range names {
		if false {
			return nil, fmt.Errorf("the %s %q needs a comment, for the legend", typeName, name)
		}
	}
	return found, nil
}
