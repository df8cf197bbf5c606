package main

import (
	"cmp"
	"errors"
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

	// effects explains the effects whose constants have no comment.
	effects map[string]string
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

	file, err := parser.ParseFile(token.NewFileSet(), cmp.Or(p.vocabulary, p.source), nil, parser.ParseComments)
	if err != nil {
		return v, err
	}
	for state, note := range comments[S](file) {
		v.Notes[S(state)] = note
	}
	v.GuardNotes, v.EffectNotes = comments[G](file), comments[F](file)
	for effect, note := range p.effects {
		v.EffectNotes[effect] = cmp.Or(v.EffectNotes[effect], note)
	}
	return v, errors.Join(checkExplained(spec.Guards, v.GuardNotes), checkExplained(spec.Effects, v.EffectNotes))
}

func checkExplained[N ~string](names []N, notes map[string]string) error {
	for _, name := range names {
		if notes[string(name)] == "" {
			return fmt.Errorf("%q needs a comment, for the legend", name)
		}
	}
	return nil
}

var identifier = regexp.MustCompile(`\w*[A-Z]\w*`)

// comments returns the comment on each constant of type N, by its value, so that a legend and the code
// cannot disagree. A constant that a comment mentions is spelled as the diagram spells it.
func comments[N ~string](file *ast.File) map[string]string {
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
		name := constant.Names[0].Name
		values[name], _ = strconv.Unquote(literal.Value) // a number has no name in a diagram
		if fmt.Sprint(constant.Type) == reflect.TypeFor[N]().Name() {
			text := strings.Join(strings.Fields(cmp.Or(constant.Comment, constant.Doc).Text()), " ")
			found[values[name]] = strings.TrimPrefix(text, name+" ")
		}
	}
	for value, text := range found {
		found[value] = identifier.ReplaceAllStringFunc(text, func(word string) string {
			return cmp.Or(values[word], word)
		})
	}
	return found
}
