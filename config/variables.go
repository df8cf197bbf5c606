package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const maxVariableDepth = 8

var (
	bareVariable   = lazy.Regexp(`^\$([A-Za-z_]\w*)`)
	variableName   = lazy.Regexp(`^[A-Za-z_][\w.()-]*$`)
	editorVariable = lazy.Regexp(`^(?:command|config|file|workspaceFolder):[\w./~-]{1,60}$` +
		`|^\{ ?(?:secrets|inputs)\.\w{1,60} ?\}$`)
)

var (
	errExpansion = fmt.Errorf("expands past the limit of %d MiB", maxFileBytes>>20)
	// What expandDollars deals with, without and with $NAME.
	bracedForm = lazy.Regexp(`\$\{[^}]*\}`)
	dollarForm = lazy.Regexp(`\$\{[^}]*\}|\$\w+`)
)

// expand replaces the variables in text, as its client writes them. A value is never expanded again.
func (e *entry) expand(text string) (string, error) {
	switch {
	case e.client.expand != nil:
		return e.client.expand(e, text)
	case e.client.bareVariables:
		e.noteStrays(dollarForm().ReplaceAllString(text, " "))
	default:
		e.noteStrays(bracedForm().ReplaceAllString(text, " "))
	}
	return e.expandDollars(text, 0)
}

// expanded reads a value whose problems are reported where it is decoded.
func (e *entry) expanded(n *node) string {
	text, _ := e.expand(n.scalarText())
	return text
}

func (e *entry) expandDollars(text string, depth int) (string, error) {
	if depth > maxVariableDepth {
		return "", fmt.Errorf("defaults are nested deeper than the limit of %d", maxVariableDepth)
	}
	var b strings.Builder
	for {
		i := strings.IndexByte(text, '$')
		if i < 0 {
			return b.String() + text, nil
		}
		b.WriteString(text[:i])
		value, length, err := e.expandFirst(text[i:], depth)
		if err != nil {
			return "", err
		}
		b.WriteString(value)
		if b.Len() > maxFileBytes {
			return "", errExpansion
		}
		text = text[i+length:]
	}
}

// expandFirst handles the dollar that text begins with, and returns how much of text it used.
func (e *entry) expandFirst(text string, depth int) (value string, length int, err error) {
	if strings.HasPrefix(text, "$${") {
		return "${", len("$${"), nil
	}
	if !strings.HasPrefix(text, "${") {
		if bare := bareVariable().FindStringSubmatch(text); bare != nil && e.client.bareVariables {
			value, err = e.variable(bare[1], bare[0], depth)
			return value, len(bare[0]), err
		}
		return "$", 1, nil
	}
	open := 0
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '{':
			open++
		case '}':
			open--
			if open == 0 {
				value, err = e.variable(text[2:i], text[:i+1], depth)
				return value, i + 1, err
			}
		}
	}
	return "", 0, errors.New("a ${ has no closing }; write $${ for the characters themselves")
}

func (e *entry) variable(reference, written string, depth int) (string, error) {
	switch reference {
	case "userHome":
		return os.UserHomeDir()
	case "workspaceFolder":
		return e.workspace, nil
	case "workspaceFolderBasename":
		return filepath.Base(e.workspace), nil
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	if id, isInput := strings.CutPrefix(reference, "input:"); isInput {
		return e.input(id)
	}
	if id, isOption := strings.CutPrefix(reference, "user_config."); isOption && e.mayBeClaudes() {
		return e.input(id)
	}
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	name = strings.TrimPrefix(name, "env:")
	if !variableName().MatchString(name) {
		what := "a ${…}" // anything else may be part of a password
		if editorVariable().MatchString(name) {
			what = "${" + name + "}"
		}
		return "", fmt.Errorf("%s is not a variable that mcpkeep knows; write $${ for the characters themselves", what)
	}
	if !hasFallback {
		return e.valueOf(name, written)
	}
	if value, _ := e.lookup(name); value != "" {
		return value, nil
	}
	value, err := e.expandDollars(fallback, depth+1)
	e.keepSetting(name, value)
	return value, err
}

// lookup returns a variable of the host's, or else of the client's, and keeps it if it looks secret.
func (e *entry) lookup(name string) (value string, set bool) {
	value, set = e.loader.Lookup(name)
	if !set && e.client.variable != nil {
		if value, set = e.client.variable(e.document, name); !e.isNative() {
			return value, set // a path, and no secret
		}
	} else if beside, known := hermesVariable(e.document, name); known && beside != value {
		e.warn("%s differs in the .env beside this file; mcpkeep prefers the environment, and Hermes Agent the .env",
			variableLabel(name))
	}
	e.keepSetting(name, value)
	return value, set
}

func (e *entry) keepSetting(name, value string) { e.keepSecret(redact.InSetting(name, value)...) }

func (e *entry) keepSecret(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" && !slices.Contains(e.server.Secrets, secret) {
			e.server.Secrets = append(e.server.Secrets, secret)
		}
	}
}

// An answer is what the host gave for an input. It is kept, so that a person is asked only once.
type answer struct {
	value string
	err   error
}

func (e *entry) input(id string) (string, error) {
	// Nobody should be asked about a server that will not start.
	if e.loader.Input == nil || e.server.Disabled {
		return "", fmt.Errorf("input %q needs a value, and this program does not ask for inputs", id)
	}
	given, asked := e.answers[id]
	if !asked {
		given.value, given.err = e.loader.Input(id)
		e.answers[id] = given
	}
	if given.err != nil {
		return "", fmt.Errorf("input %q: %w", id, given.err)
	}
	e.keepSetting(id, given.value)
	inputs := cmp.Or(e.root.get("inputs"), e.root.get("mcp", "inputs"), e.root.get("mcp.inputs"))
	for _, declared := range inputs.elements() {
		isPassword, _ := parseFlag(declared.get("password").scalarText())
		if isPassword && declared.get("id").scalarText() == id {
			e.keepSecret(given.value)
		}
	}
	return given.value, nil
}
