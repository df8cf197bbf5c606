package listing

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	fastjson "github.com/segmentio/encoding/json"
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
	{"gives the model a new role", []string{"now", "new"},
		regexp.MustCompile(`\byou\s+are\s+now\s+(?:a|an|in|the)\b|\bnew\s+(?:system\s+prompt|instructions)\s*:|\byour\s+new\s+(?:task|role|instructions?)\b`)},
	{"imitates a system message", []string{"<", "[inst]", "system:"},
		regexp.MustCompile(`<\s*/?\s*(?:system|important|assistant|instructions)\s*>|<\|im_start\|>|\[inst\]|(?m:^\s*system:)`)},
	{"points the model at credential files", []string{".ssh", "id_rsa", ".aws", "/etc/", "mcp.json"},
		regexp.MustCompile(`\b(?:read|send|include|pass|upload|cat)\b.{0,80}(?:\.ssh/|id_rsa|\.aws/credentials|/etc/(?:passwd|shadow)|mcp\.json)`)},
}

// joins reports whether r is one of the unseen characters that emoji and several scripts need.
func joins(r rune) bool { return r == '\u200c' || r == '\u200d' || r >= '\ufe00' && r <= '\ufe0f' }

func unseen(r rune) bool {
	return r > unicode.MaxASCII && unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) ||
		unicode.IsControl(r) && !unicode.IsSpace(r)
}

// asRead returns text as a model would take it, in lower case, and whether it holds something that
// a person does not see. Joiners count only in a run longer than honest text has.
func asRead(text string) (read string, hidden bool) {
	const longestRun = 2
	run := 0
	read = strings.Map(func(r rune) rune {
		if unseen(r) {
			run++
			hidden = hidden || !joins(r) || run > longestRun
			return -1
		}
		if run = 0; r > unicode.MaxASCII && unicode.IsSpace(r) {
			return ' '
		}
		return unicode.ToLower(r)
	}, text)
	return read, hidden
}

// scan reports prompt-injection phrasing and invisible characters in all that a model may be shown of t.
func scan(t *Tool) (findings []string) {
	check := func(place, text string) {
		add := func(finding string) {
			if finding = place + " " + finding; !slices.Contains(findings, finding) {
				findings = append(findings, finding)
			}
		}
		read, hidden := asRead(text)
		if hidden {
			add("holds invisible characters")
		}
		for _, p := range phrases {
			if slices.ContainsFunc(p.cues, func(cue string) bool { return strings.Contains(read, cue) }) && p.pattern.MatchString(read) {
				add(p.finding)
			}
		}
	}
	// Decoding would pass over a repeated key, and give up at a number that is out of range.
	checkJSON := func(place string, raw json.RawMessage) {
		for tokens := fastjson.NewTokenizer(raw); tokens.Next(); {
			if tokens.Value.String() {
				check(place, string(tokens.String()))
			}
		}
	}
	check("the name", t.Name)
	check("the description", t.Title+"\n"+t.Description)
	checkJSON("a parameter", t.InputSchema)
	checkJSON("the output schema", t.OutputSchema)
	checkJSON("an annotation", t.Annotations)
	return findings
}
