package config_test

import (
	"fmt"
	"strings"
	"testing"
)

func manyServers(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, `"s%d": {"command": "x"},`, i)
	}
	return `{"mcpServers": {` + b.String() + `}}`
}

func aliasBomb(level string) string {
	text := "a0: &a0 {k: v}\n"
	for i := range 12 {
		text += fmt.Sprintf("a%d: &a%[1]d "+level+"\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	return text + native(local)
}

func TestLimitsAreNamed(t *testing.T) {
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	for _, c := range []struct{ name, text, phrase string }{
		{"size.yaml", native(local) + strings.Repeat("#", 8<<20), "limit of 8 MiB"},
		{"servers.json", manyServers(10_001), "the limit is 10000"},
		{"deep.json", `{"servers": {}, "a": ` + nested(1_000_000) + `}`, "limit of 64 levels"},
		{"deep.yaml", "a: " + nested(100), "limit of 64 levels"},
		{"deep.toml", "a = " + nested(100), "limit of 64 levels"},
		{"deeper.toml", "a = " + nested(1_000_000), "nested more than"},
		{"keys.toml", strings.Repeat("[[a]]\n", 50_001), "limit of 50000"},
		{"dotted.toml", strings.Repeat("a.", 100_000) + "a = 1", "limit of 64 levels"},
		{"deeper.yaml", "a: " + nested(20_000), "limit of 64 levels"},
		{"aliases.yaml", aliasBomb("[%s]"), "aliases expand past the limit of 64 MiB"},
		{"merges.yaml", aliasBomb("{<<: [%s]}"), "aliases expand past the limit of 64 MiB"},
		{"cycle.yaml", "mcp_servers: &a {s: *a}", "its own anchor"},
	} {
		if _, err := loader().Parse(c.name, []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.phrase) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.phrase)
		}
	}
}

func TestAsManyServersAsTheLimit(t *testing.T) {
	if n := len(clean(t, parse(t, "c.json", manyServers(10_000)))); n != 10_000 {
		t.Errorf("%d servers", n)
	}
}

func TestBracketsInJSONTextAreNotNesting(t *testing.T) {
	brackets := `"` + strings.Repeat("[", 100)
	if got := clean(t, parse(t, "c.json", "/* "+brackets+" */"+withArgument(brackets)))["s"].Args[0]; got != brackets {
		t.Errorf("got %q", got)
	}
}

func TestAFloodOfProblemsIsCut(t *testing.T) {
	var body strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&body, "key%d: 1\nlazy: 1\n", i)
	}
	cfg := parse(t, "c.yaml", native(body.String()))
	if warnings, errs := len(cfg.Warnings), strings.Count(cfg.Servers["s"].Err.Error(), "\n")+1; warnings != 20 || errs != 20 {
		t.Errorf("%d warnings and %d errors", warnings, errs)
	}
}
