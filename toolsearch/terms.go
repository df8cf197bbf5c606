package toolsearch

import (
	"strings"
	"unicode"
)

// termsOf returns the words of text as the index has them: in lower case, without their English endings, and
// without those that only hold a sentence together.
func termsOf(text string) (terms []string) {
	add := func(word []rune) {
		if lower := strings.ToLower(string(word)); !stopWords[lower] {
			terms = append(terms, stem(lower))
		}
	}
	runes := []rune(text)
	for start, end := 0, 0; start < len(runes); start = end {
		kind := kindOf(runes[start])
		for end < len(runes) && kindOf(runes[end]) == kind {
			end++
		}
		switch run := runes[start:end]; kind {
		case letters:
			eachCamelPart(run, add)
		case digits:
			add(run)
		case unspaced:
			for i := range max(len(run)-1, 1) {
				terms = append(terms, string(run[i:min(i+2, len(run))]))
			}
		}
	}
	return terms
}

func isNumber(term string) bool { return term[0] >= '0' && term[0] <= '9' }

// beginningOf returns a term that joins what stem cannot, such as "analysis" and "analyze", or "" for a short word.
func beginningOf(term string) string {
	const length = 5
	count := 0
	for i, r := range term {
		if count++; count == length && !isNumber(term) {
			return term[:i] + string(r) + "*"
		}
	}
	return ""
}

// The kinds of characters. A word is a run of one kind.
const (
	between = iota
	letters
	digits
	unspaced // of a script that does not part its words, for which each pair of characters is a term
)

func kindOf(r rune) int {
	switch {
	case r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai):
		return unspaced
	case unicode.IsLetter(r), unicode.IsMark(r):
		return letters
	case unicode.IsDigit(r):
		return digits
	}
	return between
}

// eachCamelPart visits the parts of "getHTTPStatus", and then the whole, so that "GitHub" also meets "github".
func eachCamelPart(word []rune, visit func([]rune)) {
	start := 0
	for i := 1; i < len(word); i++ {
		// The s of "URLs" begins no word.
		endsAcronym := i+2 < len(word) && unicode.IsLower(word[i+1]) && unicode.IsLower(word[i+2])
		if unicode.IsUpper(word[i]) && (unicode.IsLower(word[i-1]) || endsAcronym) {
			visit(word[start:i])
			start = i
		}
	}
	if start > 0 {
		visit(word[start:])
	}
	visit(word)
}

var stopWords = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`
		a an the this that these those i me my we our you your it its they them their s t
		am is are was were be been being do does did has have had can could will would should may must
		and or but if then than so as not no of to in into on at by for from with about such there
		what which who when where how`) {
		set[word] = true
	}
	return set
}()
