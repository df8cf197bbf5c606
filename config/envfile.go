package config

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/joho/godotenv"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// readEnvFile adds a dotenv file's variables. The entry's own env wins, even with a null.
func readEnvFile(e *entry, n *node) {
	path, ok := e.path(n)
	if !ok {
		return
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(e.workspace, path)
	}
	file := e.dotenv(path)
	if file.err != nil {
		e.fail("%v", file.err)
	}
	for name, value := range file.variables {
		if e.node.get("env").member(name) == nil {
			e.addEnv(name, value)
		}
	}
}

// A dotenv is a file of variables, or why it is unusable. It is read once for all entries.
type dotenv struct {
	variables map[string]string
	err       error
}

func (d *document) dotenv(path string) dotenv {
	file, known := d.dotenvs[path]
	if !known {
		file.variables, file.err = readDotenv(path)
		d.dotenvs[path] = file
	}
	return file
}

// godotenv would take the comment in `NAME= # comment` for the value.
var onlyComment = lazy.Regexp(`(?m)^([ \t]*(?:export )?[\w.]+[ \t]*=)[ \t]+#.*$`)

func readDotenv(path string) (map[string]string, error) {
	text, err := readSideFile(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	text = onlyComment().ReplaceAll(text, []byte("$1"))
	// godotenv would expand $NAME inside a password, so dollars travel as NUL, which text cannot hold.
	variables, err := godotenv.UnmarshalBytes(bytes.ReplaceAll(text, []byte("$"), []byte{0}))
	if _, nameless := variables[""]; err != nil || nameless {
		return nil, fmt.Errorf("%s is not a list of NAME=value lines", path) // the parser's message quotes the file
	}
	for name, value := range variables {
		variables[name] = strings.ReplaceAll(value, "\x00", "$")
	}
	return variables, nil
}

// readSideFile reads a file that the config names. It refuses a pipe, which could block for ever.
func readSideFile(path string, limit int) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	text, err := textfile.ReadFile(path, limit)
	if err != nil {
		return nil, fileProblem(path, err)
	}
	return text, nil
}
