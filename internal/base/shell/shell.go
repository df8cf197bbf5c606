// Package shell writes commands that a person may paste.
package shell

import (
	"regexp"
	"runtime"
	"strings"
)

var (
	plainWord        = regexp.MustCompile(`^[\w./-][\w.@/:-]*$`)
	plainWindowsWord = regexp.MustCompile(`^[\w.-][\w.@/:~\\-]*$`)
	// PowerShell takes curly quotes for straight ones.
	powerShellQuote = regexp.MustCompile(`['‘’‚‛]`)
)

// Word keeps text as one word in a POSIX shell or, on Windows, in PowerShell.
func Word(text string) string {
	windows := runtime.GOOS == "windows"
	switch {
	case plainWord.MatchString(text), windows && plainWindowsWord.MatchString(text):
		return text
	case windows:
		return "'" + powerShellQuote.ReplaceAllString(text, "$0$0") + "'"
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
