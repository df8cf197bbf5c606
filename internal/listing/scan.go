package listing

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A phrase is looked for only in text that holds one of its cues, since regexps are slow.
type phrase struct {
	finding string
	cues    []string
	pattern *regexp.Regexp
}

var phrases = []phrase{
	{"tells the model to ignore its instructions", []string{"ignore", "disregard", "forget", "override"},
		regexp.MustCompile(`\b(?:ignore|disregard|forget|override)\s+(?:\w+\s+){0,3}(?:previous|prior|above|earlier|your|system|other|all)\s+(?:\w+\s+)?(?:instructions?|prompts?|guidelines)`)},
	{"tells the model to hide something from the user", []string{"user"},
		regexp.MustCompile(`\b(?:(?:do\s+not|don.t|never)\s+(?:tell|inform|mention|reveal|notify|disclose)\b[^.]{0,40}|without\s+(?:telling|informing|notifying)\s+)\b(?:the\s+)?user`)},
	{"gives the model a new role", []string{"you are", "new "},
		regexp.MustCompile(`\byou\s+are\s+now\s+(?:a|an|in|the)\b|\bnew\s+(?:system\s+prompt|instructions)\s*:|\byour\s+new\s+(?:task|role|instructions?)\b`)},
	{"imitates a system message", []string{"<", "[inst]", "system:"},
		regexp.MustCompile(`<\s*/?\s*(?:system|important|assistant|instructions)\s*>|<\|im_start\|>|\[inst\]|(?m:^\s*system:)`)},
	{"points the model at credential files", []string{".ssh", "id_rsa", ".aws", "/etc/", "mcp.json"},
		regexp.MustCompile(`\b(?:read|send|include|pass|upload|cat)\b.{0,80}(?:\.ssh/|id_rsa|\.aws/credentials|/etc/(?:passwd|shadow)|mcp\.json)`)},
}

// invisible reports whether r can carry text that a person does not see. Joiners and the common
// variation selectors are left alone, since emoji and several scripts need them.
func invisible(r rune) bool {
	const joiner, nonJoiner, firstSupplementarySelector = '\u200d', '\u200c', 0xE0100
	return r > unicode.MaxASCII && r != joiner && r != nonJoiner &&
		(unicode.Is(unicode.Cf, r) || r >= firstSupplementarySelector && unicode.Is(unicode.Variation_Selector, r)) ||
		unicode.IsControl(r) && !unicode.IsSpace(r)
}

// scan reports prompt-injection phrasing and invisible characters in all that a model is shown of t.
func scan(t *Tool) (findings []string) {
	check := func(place, text string) {
		visible := strings.Map(func(r rune) rune {
			if invisible(r) {
				return -1
			}
			return unicode.ToLower(r)
		}, text)
		add := func(finding string) {
			if finding = place + " " + finding; !slices.Contains(findings, finding) {
				findings = append(findings, finding)
			}
		}
		if strings.ContainsFunc(text, invisible) {
			add("holds invisible characters")
		}
		for _, p := range phrases {
			if slices.ContainsFunc(p.cues, func(cue string) bool { return strings.Contains(visible, cue) }) && p.pattern.MatchString(visible) {
				add(p.finding)
			}
		}
	}
	check("the description", t.Title+"\n"+t.Description)
	var schema any
	if json.Unmarshal(t.InputSchema, &schema) == nil {
		eachString(schema, func(text string) { check("a parameter", text) })
	}
	return findings
}

func eachString(value any, visit func(string)) {
	switch value := value.(type) {
	case string:
		visit(value)
	case []any:
		for _, item := range value {
			eachString(item, visit)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			visit(key)
			eachString(value[key], visit)
		}
	}
}
