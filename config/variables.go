package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/redact"
)

const maxVariableDepth = 8

var (
	bareVariable = regexp.MustCompile(`^\$([A-Za-z_]\w*)`)
	variableName = regexp.MustCompile(`^[A-Za-z_][\w.()-]*$`)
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
		if text[i] == '{' {
			open++
		} else if text[i] == '}' {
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
		if e.input == nil {
			return "", fmt.Errorf("input %q needs a value, and this program does not ask for inputs", id)
		}
		value, err := e.input(id)
		if err != nil {
			return "", fmt.Errorf("input %q: %w", id, err)
		}
		e.server.Secrets = append(e.server.Secrets, redact.InSetting(id, value)...)
		return value, nil
	}
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if name = strings.TrimPrefix(name, "env:"); !variableName.MatchString(name) {
		return "", fmt.Errorf("${%s} is not a variable that mcpkeep knows; write $${ for the characters themselves", redact.Clip(name, 40))
	}
	value, set := e.loader.Lookup(name)
	switch {
	case value == "" && hasFallback:
		return e.expand(fallback, depth+1)
	case !set:
		return "", fmt.Errorf("variable %s is not set", name)
	}
	e.server.Secrets = append(e.server.Secrets, redact.InSetting(name, value)...)
	return value, nil
}
