package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const maxVariableDepth = 8

var (
	bareVariable   = regexp.MustCompile(`^\$([A-Za-z_]\w*)`)
	variableName   = regexp.MustCompile(`^[A-Za-z_][\w.()-]*$`)
	editorVariable = regexp.MustCompile(`^(?:command|config|file|workspaceFolder):[\w./~-]{1,60}$`)
)

// expand replaces the variables in text. A value is never expanded again.
func (e *entry) expand(text string, depth int) (string, error) {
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
		if b.WriteString(value); b.Len() > maxFileBytes {
			return "", fmt.Errorf("expands past the limit of %d MiB", maxFileBytes>>20)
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
		if bare := bareVariable.FindStringSubmatch(text); bare != nil && e.dialect == Gemini {
			value, err = e.variable(bare[1], depth)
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
			if open--; open == 0 {
				value, err = e.variable(text[2:i], depth)
				return value, i + 1, err
			}
		}
	}
	return "", 0, errors.New("a ${ has no closing }; write $${ for the characters themselves")
}

func (e *entry) variable(reference string, depth int) (string, error) {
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
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if name = strings.TrimPrefix(name, "env:"); !variableName.MatchString(name) {
		what := "a ${…}" // anything else may be part of a password
		if editorVariable.MatchString(name) {
			what = "${" + name + "}"
		}
		return "", fmt.Errorf("%s is not a variable that mcpkeep knows; write $${ for the characters themselves", what)
	}
	value, set := e.loader.Lookup(name)
	switch {
	case value == "" && hasFallback:
		var err error
		if value, err = e.expand(fallback, depth+1); err != nil {
			return "", err
		}
	case !set:
		return "", fmt.Errorf("variable %s is not set", name)
	}
	e.keepSecret(redact.InSetting(name, value)...)
	return value, nil
}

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
	e.keepSecret(redact.InSetting(id, given.value)...)
	for _, declared := range cmp.Or(e.root.get("inputs"), e.root.get("mcp", "inputs"), e.root.get("mcp.inputs")).elements() {
		if isPassword, _ := parseFlag(declared.get("password").scalarText()); isPassword && declared.get("id").scalarText() == id {
			e.keepSecret(given.value)
		}
	}
	return given.value, nil
}
