package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// needsCare are the characters that quotes alone cannot carry through a Windows batch file.
const needsCare = "%\"\r\n"

// bypassBatch returns the command that one of npm's batch files stands for, if an argument needs care.
// Each only hands its arguments to node, which can take any text where cmd.exe cannot.
func bypassBatch(args []string, dir, searchPath string) (direct []string, ok bool) {
	if !strings.ContainsAny(strings.Join(args, ""), needsCare) {
		return nil, false
	}
	script, isLauncher := nodeScriptOf(args[0])
	if !isLauncher {
		return nil, false
	}
	beside := filepath.Dir(args[0]) // the batch file looks there first
	node, err := find("node.exe", dir, beside+string(filepath.ListSeparator)+searchPath)
	if err != nil {
		return nil, false
	}
	return append([]string{node, script}, args[1:]...), true
}

// These are the texts that npm writes. The group is the script, from the batch file's folder.
var nodeLaunchers = []*regexp.Regexp{
	// npx.cmd and npm.cmd, as they come with Node
	regexp.MustCompile(`SET "NP[MX]_CLI_JS=%~dp0\\(node_modules\\npm\\bin\\np[mx]-cli\.js)"\s+FOR `),
	// a command of an installed package, if it sets no variables and gives node no flags
	regexp.MustCompile(`CALL :find_dp0\s+IF EXIST "%dp0%\\node\.exe" (?s:.*)"%_prog%" +"%dp0%\\([^"%]+)" %\*\s*$`),
}

func nodeScriptOf(batchFile string) (script string, isLauncher bool) {
	text, err := os.ReadFile(batchFile)
	if err != nil {
		return "", false
	}
	for _, launcher := range nodeLaunchers {
		if match := launcher.FindSubmatch(text); match != nil {
			return filepath.Join(filepath.Dir(batchFile), string(match[1])), true
		}
	}
	return "", false
}

// batchCommandLine runs a batch file with each argument kept as text. No quoting stops cmd.exe from
// expanding %NAME%, or from ending the command at a line break, so those are refused.
func batchCommandLine(args []string) (string, error) {
	var line batchLine
	for i, arg := range args {
		if strings.ContainsAny(arg, "%\r\n") { // the argument may be a secret, so only its place is named
			return "", missing("argument %d holds a %% or a line break, which cannot be passed safely to this "+
				"batch file; run the program that it wraps instead", i)
		}
		if i > 0 {
			line.nextArgument()
		}
		line.argument(arg)
	}
	return fmt.Sprintf(`cmd.exe /d /v:off /s /c "%s"`, line.finish()), nil
}

// A batchLine has two readers. First cmd.exe reads it, and acts on characters such as & unless they are in
// quotes. Then the batch file hands it on, as %*, to a program, which parts it at spaces unless they are in
// quotes. The two disagree over \": to the program it is text, and to cmd.exe one more quote. (The other
// spelling, "", is read in different ways by different programs.)
//
// So the line keeps track of both, and writes a bare quote wherever the next character needs one: a space
// must be in quotes for the program, and all else for cmd.exe.
type batchLine struct {
	text                       strings.Builder
	quotedToCmd, quotedToChild bool
	backslashes                int // at the end of text
}

func (l *batchLine) argument(arg string) {
	if arg == "" {
		l.bareQuote()
	}
	for _, r := range arg {
		switch r {
		case '"':
			l.literalQuote()
		case ' ', '\t':
			if !l.quotedToChild {
				l.bareQuote()
			}
			l.write(r)
		default:
			if !l.quotedToCmd {
				l.bareQuote()
			}
			l.write(r)
		}
	}
}

func (l *batchLine) nextArgument() {
	if l.quotedToChild {
		l.bareQuote()
	}
	l.write(' ')
}

// finish closes the quotes for cmd.exe, so that they cannot turn the rest of the batch file's line inside
// out. To a program, an argument may end with its quotes open.
func (l *batchLine) finish() string {
	if l.quotedToCmd {
		l.bareQuote()
	}
	return l.text.String()
}

func (l *batchLine) write(r rune) {
	l.text.WriteRune(r)
	if r == '\\' {
		l.backslashes++
	} else {
		l.backslashes = 0
	}
}

func (l *batchLine) bareQuote() {
	l.quote(`"`)
	l.quotedToChild = !l.quotedToChild
}

func (l *batchLine) literalQuote() { l.quote(`\"`) }

// quote doubles the backslashes before it, which the program would otherwise take for escapes.
func (l *batchLine) quote(spelling string) {
	l.text.WriteString(strings.Repeat(`\`, l.backslashes) + spelling)
	l.backslashes = 0
	l.quotedToCmd = !l.quotedToCmd
}
