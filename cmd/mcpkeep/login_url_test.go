//go:build unix

package main

import (
	"io"
	"strings"
	"testing"
)

func TestRunOfAURLGivesALoginCommandAndNoticesIt(t *testing.T) {
	_, address := guardedServer(t)
	u := user{t, t.TempDir()}
	run := u.begin("run", address+"/mcp")
	send := func(line string) {
		_, err := io.WriteString(run.stdin, line)
		must(t, err)
	}
	send(greeting + toolCall("echo", `{"text":"too soon"}`))
	answer := run.await(`"id":2`)
	lacks(t, answer, "Supervisor")
	_, hint, _ := strings.Cut(answer, "to log in, run: ")
	contains(t, hint, "mcpkeep login "+address+"/mcp")
	hint = hint[:strings.IndexAny(hint, `";\`)]

	login := user{t, t.TempDir()}.begin(append(asPasted(t, hint), "--no-browser")...)
	_, redirect, _ := get(t, strings.TrimSpace(login.await(address)), "")
	get(t, redirect, "")
	login.await("logged in to " + address)
	login.ends(0)

	for answer = ""; !strings.Contains(answer, `"text":"at last"`); answer = run.await(`"id":2`) {
		send(toolCall("echo", `{"text":"at last"}`))
	}
	must(t, run.stdin.(io.Closer).Close())
	run.ends(0)
	stdout, _ := u.run(0, "logout", address+"/mcp")
	contains(t, stdout, "logged out of "+address)
}

func TestLoginHintKeepsTheSecretOfAURL(t *testing.T) {
	_, address := guardedServer(t)
	stdout, stderr := newUser(t).feed(greeting+toolCall("echo", "{}"), 0, "run", address+"/mcp?api_key=open-sesame")
	contains(t, stdout, "mcpkeep login URL --state-dir")
	lacks(t, stdout+stderr, "open-sesame")
}
