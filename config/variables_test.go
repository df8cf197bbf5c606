package config_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

func withArgument(text string) string {
	return foreign(`"command": "x", "args": [` + strconv.Quote(text) + `]`)
}

func TestVariables(t *testing.T) {
	home, separator := setHome(t), string(filepath.Separator)
	for text, want := range map[string]string{
		"${WORD}, ${env:WORD}!":      "hello, hello!",
		"${WORD:-other}":             "hello",
		"${ABSENT:-a:-b}":            "a:-b",
		"${EMPTY:-other}":            "other",
		"${ABSENT:-}${EMPTY}":        "",
		"${ABSENT:-${WORD}}":         "hello",
		`${ABSENT:-{"a": 1}}`:        `{"a": 1}`,
		"${NESTED}":                  "${WORD}",
		"$${WORD}":                   "${WORD}",
		"$WORD $$ 5$":                "$WORD $$ 5$",
		"${userHome}":                home,
		"${workspaceFolder}":         absolute(t, "project"),
		"${workspaceFolderBasename}": "project",
		"${pathSeparator}${/}":       separator + separator,
	} {
		if got := clean(t, parse(t, "project/.cursor/mcp.json", withArgument(text)))["s"].Args[0]; got != want {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}

func TestGeminiExpandsBareVariables(t *testing.T) {
	const file = ".gemini/settings.json"
	if got := clean(t, parse(t, file, withArgument("$WORD/$5")))["s"].Args[0]; got != "hello/$5" {
		t.Errorf("got %q", got)
	}
}

func TestAPlaceholderIsNeverKept(t *testing.T) {
	for text, phrase := range map[string]string{
		"Bearer ${MY_TOKEN}": "variable MY_TOKEN is not set",
		"${env:MY_TOKEN}":    "variable MY_TOKEN is not set",
		"${A:-${MY_TOKEN}}":  "variable MY_TOKEN is not set",
		"${WORD":             "no closing }",
		"${}":                "not a variable",
		"${command:pick}":    "${command:pick} is not a variable",

		strings.Repeat("${A:-", 20) + strings.Repeat("}", 20): "limit of 8",
	} {
		s := parse(t, "c.yaml", native(remote+"headers:\n  Authorization: "+strconv.Quote(text))).Servers["s"]
		if wantProblem(t, s.Err, 5, "headers.Authorization", phrase); strings.Contains(s.Headers["Authorization"], "${") {
			t.Errorf("kept %q", s.Headers)
		}
	}
}

func TestTheEnvironmentIsTheDefaultLookup(t *testing.T) {
	t.Setenv("MCPKEEP_TEST_WORD", "here")
	cfg, err := config.Loader{Workspace: "work"}.Parse("c.json", []byte(withArgument("${MCPKEEP_TEST_WORD} ${workspaceFolder}")))
	if err != nil {
		t.Fatal(err)
	}
	if got := clean(t, cfg)["s"].Args[0]; got != "here "+absolute(t, "work") {
		t.Errorf("got %q", got)
	}
}

func TestInputs(t *testing.T) {
	const text = `{"inputs": [{"id": "pin", "password": true}], "servers": {
		"a": {"command": "x", "args": ["${input:pin}", "${input:pin}"]},
		"b": {"command": "x", "args": ["${input:pin}"]},
		"off": {"command": "${input:unused}", "disabled": true},
		"refused": {"command": "${input:other}"}}}`
	var asked []string
	cfg, err := config.Loader{Input: func(id string) (string, error) {
		if asked = append(asked, id); id == "pin" {
			return "plain", nil
		}
		return "", errors.New("declined")
	}}.Parse("mcp.json", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(asked, []string{"pin", "other"}) {
		t.Errorf("asked for %q", asked)
	}
	if b := cfg.Servers["b"]; b.Args[0] != "plain" || settings(b)["args"] != `["[redacted]"]` {
		t.Errorf("args %q, shown as %s", b.Args, settings(b)["args"])
	}
	wantProblem(t, cfg.Servers["refused"].Err, 5, "command", `input "other": declined`)

	if cfg, err = (config.Loader{}).Parse("mcp.json", []byte(text)); err != nil {
		t.Fatal(err)
	}
	wantProblem(t, cfg.Servers["b"].Err, 3, "args", `input "pin" needs a value`)
}
