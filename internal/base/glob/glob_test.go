package glob

import "testing"

func TestAny(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"get", "get", true},
		{"get", "get_all", false},
		{"get", "Get", false},
		{"get_*", "get_", true},
		{"*", "repo/delete", true},
		{"repo/*", "repo/a/b", true},
		{"caf?", "café", true},
		{"v[0-9]", "v7", true},
		{"v[!0-9]", "v7", false},
		{"v[!0-9]", "vx", true},
		{"list[all]", "list[all]", true},
		{`a\*`, "ab", false},
	} {
		if got := Any([]string{"other", c.pattern}, c.name); got != c.want {
			t.Errorf("%q on %q: %t", c.pattern, c.name, got)
		}
	}
}

func TestValid(t *testing.T) {
	for pattern, want := range map[string]bool{"a*[b-c]?": true, "": true, "[": false, "a*b[": false, "[]": false, `a\`: false} {
		if got := Valid(pattern); got != want {
			t.Errorf("%q: %t", pattern, got)
		}
	}
}
