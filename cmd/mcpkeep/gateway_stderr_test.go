//go:build unix

package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAChildThatPromptsOnStderrAndWaitsIsSeen(t *testing.T) {
	u := newUser(t, "vault: {command: sh, args: [login.sh], env: {KEY: hunter2-sesame}}")
	u.write("login.sh", `printf 'using %s\nEnter the code WDJB-MJHT: ' "$KEY" >&2; cat >/dev/null`)
	for want, args := range map[string][]string{
		"using [redacted]\nEnter the code WDJB-MJHT: ":                 {"run", "--", "sh", "login.sh"},
		"[vault] using [redacted]\n[vault] Enter the code WDJB-MJHT: ": {"serve"},
	} {
		cmd := u.command(args...)
		cmd.Env = append(cmd.Env, "KEY=hunter2-sesame")
		stdin, err := cmd.StdinPipe()
		must(t, err)
		stderr, err := cmd.StderrPipe()
		must(t, err)
		must(t, cmd.Start())
		_, err = io.WriteString(stdin, greeting)
		must(t, err)
		got := make([]byte, len(want))
		_, err = io.ReadFull(stderr, got)
		must(t, err)
		contains(t, string(got), want)
		must(t, cmd.Process.Signal(os.Interrupt))
		_ = cmd.Wait()
	}
}

func TestAClientThatNeverReadsStderrHoldsNothingUp(t *testing.T) {
	u := newUser(t)
	unread, stderr, err := os.Pipe()
	must(t, err)
	defer unread.Close()
	defer stderr.Close()
	cmd := u.command(append([]string{"run", "-v", "--"}, childCommand(mcptest.Script{})...)...)
	cmd.Stderr = stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	d := dialogue{cmd, t, stdin, bufio.NewScanner(stdout)}
	say := func(text string) {
		_, err := io.WriteString(stdin, text)
		must(t, err)
	}
	say(greeting + toolCall("echo", `{"then":"stderr","text":"flood of words","size":300000}`))
	d.await("flood of words")
	say(toolCall("write", `{"then":"die"}`)) // of which mcpkeep writes itself
	d.await(`"id":2`)
	say(toolCall("echo", `{"text":"back"}`))
	d.await(`"text":"back"`)
	must(t, stdin.Close())
	d.ends(0)
}

func TestNoTwoSpeakersShareALine(t *testing.T) {
	var out strings.Builder
	shared := &sharedStderr{out: &out, named: true}
	a, b := shared.ofChild("a"), shared.ofChild("b")
	for _, write := range []struct {
		by   io.Writer
		text string
	}{{a, "code: "}, {b, "one\ntwo"}, {a, "ok"}, {a, "!\n"}, {b, "\n\n"}} {
		_, _ = io.WriteString(write.by, write.text)
	}
	if want := "[a] code: \n[b] one\n[b] two\n[a] ok!\n[b] \n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
