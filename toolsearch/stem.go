package toolsearch

import "strings"

// stem gives one spelling to the forms of an English word: create, creates, creating and creation.
// The result need not be a word. The steps are those of Porter's algorithm, with fewer endings.
func stem(word string) string {
	if len(word) < 3 || word == "news" { // which is no plural of "new"
		return word
	}
	word = withoutTense(singular(word))
	if rest, found := strings.CutSuffix(word, "y"); found && hasVowel(rest) {
		word = rest + "i"
	}
	for _, rule := range derivations {
		if rest, found := strings.CutSuffix(word, rule.ending); found && syllables(rest) >= rule.syllables {
			word = rest + rule.becomes
		}
	}
	if rest, found := strings.CutSuffix(word, "e"); found && hasVowel(rest) && !isShort(rest) {
		return rest
	}
	return word
}

// derivations are applied in order, each if it leaves so many syllables.
var derivations = []struct {
	ending, becomes string
	syllables       int
}{
	{"li", "", 2}, {"al", "", 2}, {"ization", "iz", 1}, {"ification", "ifi", 1}, {"ation", "at", 0}, {"ator", "at", 1},
	{"tion", "t", 1}, {"sion", "s", 2}, {"ment", "", 2}, {"er", "", 2},
}

func singular(word string) string {
	if strings.HasSuffix(word, "ss") || strings.HasSuffix(word, "us") {
		return word
	}
	return strings.TrimSuffix(word, "s")
}

func withoutTense(word string) string {
	rest, found := strings.CutSuffix(word, "ing")
	if !found && !strings.HasSuffix(word, "eed") {
		rest, found = strings.CutSuffix(word, "ed")
	}
	n := len(rest)
	switch {
	case !found || !hasVowel(rest):
		return word
	case n > len("add") && rest[n-1] == rest[n-2] && strings.ContainsAny(rest[n-1:], "bdgmnprt"): // as in "running"
		return rest[:n-1]
	case isShort(rest): // as in "writing"
		return rest + "e"
	}
	return rest
}

func hasVowel(text string) bool { return strings.ContainsAny(text, "aeiouy") }

// syllables counts the vowels that a consonant follows.
func syllables(word string) (count int) {
	for i := 1; i < len(word); i++ {
		if hasVowel(word[i-1:i]) && !hasVowel(word[i:i+1]) {
			count++
		}
	}
	return count
}

// isShort reports whether word is one that a final e would make into another, as with "plan" and "plane".
func isShort(word string) bool {
	n := len(word)
	return syllables(word) == 1 && !strings.ContainsAny(word[n-1:], "aeiouwxy") &&
		hasVowel(word[n-2:n-1]) && (n == 2 || !hasVowel(word[n-3:n-2]))
}
