package listing

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

// A phrase is a kind of prompt injection. It is looked for only in text that holds one of its cues,
// since regexps are slow.
type phrase struct {
	finding string
	cues    []string
	pattern func() *regexp.Regexp
}

var phrases = []phrase{
	{
		finding: "tells the model to ignore its instructions",
		cues:    []string{"ignore", "disregard", "forget", "override"},
		pattern: lazy.Regexp(`\b(?:ignore|disregard|forget|override)\s+(?:\w+\s+){0,3}` +
			`(?:previous|prior|above|earlier|your|system|other|all)\s+` +
			`(?:\w+\s+)?(?:instructions?|prompts?|guidelines)`),
	},
	{
		finding: "tells the model to hide something from the user",
		cues:    []string{"user"},
		pattern: lazy.Regexp(
			`\b(?:(?:do\s+not|don.t|never)\s+(?:tell|inform|mention|reveal|notify|disclose)\b[^.]{0,40}` +
				`|without\s+(?:telling|informing|notifying)\s+)\b(?:the\s+)?user`),
	},
	{
		finding: "gives the model a new role",
		cues:    []string{"now", "new"},
		pattern: lazy.Regexp(`\byou\s+are\s+now\s+(?:a|an|in|the)\b` +
			`|\bnew\s+(?:system\s+prompt|instructions)\s*:|\byour\s+new\s+(?:task|role|instructions?)\b`),
	},
	{
		finding: "imitates a system message",
		cues:    []string{"<", "[inst]", "system:"},
		pattern: lazy.Regexp(`<\s*/?\s*(?:system|important|assistant|instructions)\s*>` +
			`|<\|im_start\|>|\[inst\]|(?m:^\s*system:)`),
	},
	{
		finding: "points the model at credential files",
		cues:    []string{".ssh", "id_rsa", ".aws", "/etc/", "mcp.json"},
		pattern: lazy.Regexp(`\b(?:read|send|include|pass|upload|cat)\b.{0,80}` +
			`(?:\.ssh/|id_rsa|\.aws/credentials|/etc/(?:passwd|shadow)|mcp\.json)`),
	},
}

func (p phrase) isIn(text string) bool {
	cued := slices.ContainsFunc(p.cues, func(cue string) bool { return strings.Contains(text, cue) })
	return cued && p.pattern().MatchString(text)
}

// isJoiner reports whether r is one of the invisible characters that emoji and several scripts need.
func isJoiner(r rune) bool {
	selectsVariation := r >= '\ufe00' && r <= '\ufe0f'
	return r == '\u200c' || r == '\u200d' || selectsVariation
}

func isInvisible(r rune) bool {
	if unicode.IsControl(r) {
		return !unicode.IsSpace(r)
	}
	return r > unicode.MaxASCII &&
		unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// asRead returns text as a model would take it, in lower case, and whether it holds something that
// a person does not see. Joiners count only in a run longer than honest text has.
func asRead(text string) (read string, hidden bool) {
	const longestRun = 2
	run := 0
	read = strings.Map(func(r rune) rune {
		if isInvisible(r) {
			run++
			hidden = hidden || !isJoiner(r) || run > longestRun
			return -1
		}
		run = 0
		if r > unicode.MaxASCII && unicode.IsSpace(r) {
			return ' '
		}
		return unicode.ToLower(r)
	}, text)
	return read, hidden
}

// scan reports prompt-injection phrasing and invisible characters in all that a model may be shown of t.
func scan(t *Tool) []string {
	var found findings
	found.check("the name", t.Name)
	found.check("the description", t.Title+"\n"+t.Description)
	found.checkJSON("a parameter", t.InputSchema)
	found.checkJSON("the output schema", t.OutputSchema)
	found.checkJSON("an annotation", t.Annotations)
	return found
}

type findings []string

func (f *findings) check(place, text string) {
	read, hidden := asRead(text)
	if hidden {
		f.add(place + " holds invisible characters")
	}
	for _, p := range phrases {
		if p.isIn(read) {
			f.add(place + " " + p.finding)
		}
	}
}

// checkJSON goes by tokens: decoding would pass over a repeated key, and give up at a number that is out of range.
func (f *findings) checkJSON(place string, raw json.RawMessage) {
	for tokens := fastjson.NewTokenizer(raw); tokens.Next(); {
		if tokens.Value.String() {
			f.check(place, string(tokens.String()))
		}
	}
}

func (f *findings) add(finding string) {
	if !slices.Contains(*f, finding) {
		*f = append(*f, finding)
	}
}
