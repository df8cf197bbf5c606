package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var continueDev = &client{
	name:              Continue,
	root:              "mcpServers",
	folder:            ".continue",
	expand:            expandContinue,
	startsInWorkspace: true,
	keys: map[string]reading{
		"connectionTimeout": milliseconds.in("connect_timeout"),
		"apiKey":            addsTo("headers", readAPIKey),
		"faviconUrl":        ignored,

		"requestOptions":                              nested,
		"requestOptions.headers":                      as("headers"),
		"requestOptions.verifySsl":                    as("ssl_verify"),
		"requestOptions.caBundlePath":                 readCABundles,
		"requestOptions.proxy":                        refused("is not supported; set HTTPS_PROXY instead"),
		"requestOptions.clientCertificate":            nested,
		"requestOptions.clientCertificate.cert":       as("client_cert"),
		"requestOptions.clientCertificate.key":        as("client_key"),
		"requestOptions.clientCertificate.passphrase": refused("a key with a password is not supported"),
	},
	ownEntry: func(entry *node) string {
		if entry.has("uses") && !looksLikeEntry(entry) {
			return "a block on Continue's hub"
		}
		return ""
	},
}

// namedByKey makes a mapping of a list whose items hold their own names.
func namedByKey(items *node) *node {
	servers := &node{kind: mapping, line: items.line}
	for i, item := range items.items {
		name := cmp.Or(item.get("name").scalarText(), item.get("uses").scalarText(), fmt.Sprintf("item %d", i+1))
		servers.members = append(servers.members, member{name, item.line, item})
	}
	return servers
}

func readAPIKey(e *entry, n *node) {
	key, _ := e.trimmed(n)
	if key != "" && !e.hasHeader("Authorization") {
		e.setHeader("Authorization", "Bearer "+key)
	}
}

func readCABundles(e *entry, n *node) {
	switch files := n.elements(); len(files) {
	case 0:
	case 1:
		e.server.TLS.CAFile, _ = e.path(files[0])
	default:
		e.fail("names several files; join them into one")
	}
}

var continueVariable = lazy.Regexp(`\$\{\{\s*(secrets|inputs)\.([\w./-]+)\s*\}\}`)

func expandContinue(e *entry, text string) (string, error) {
	return e.replace(text, continueVariable(), func(match []string) (string, error) {
		if match[1] == "inputs" {
			return e.input(match[2])
		}
		value, err := continueSecret(e, match[2])
		e.keepSecret(value)
		return value, err
	})
}

// continueSecret looks where Continue does, in its order.
func continueSecret(e *entry, name string) (string, error) {
	folders := []string{e.workspace, filepath.Join(e.workspace, ".continue")}
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, filepath.Join(home, ".continue"))
	}
	var unusable error // .env may well be something else, such as a Python environment
	for _, folder := range folders {
		file := e.dotenv(filepath.Join(folder, ".env"))
		if value, set := file.variables[name]; set {
			return value, nil
		}
		if !errors.Is(file.err, fs.ErrNotExist) {
			unusable = cmp.Or(unusable, file.err)
		}
	}
	if value, set := e.lookup(name); set {
		return value, nil
	}
	if unusable != nil {
		return "", fmt.Errorf("variable %s is not set, and %w", name, unusable)
	}
	return "", fmt.Errorf("variable %s is not set, in the environment or in one of Continue's .env files", name)
}
