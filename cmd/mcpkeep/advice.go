package main

import (
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/advice"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
)

// callAdvice says what to try about a failed call, or nothing if its error says all that there is.
func (a *app) callAdvice(err *mcpkeep.Error) string {
	switch err.Cause {
	case fault.UnknownTool:
		return "To list the names, run: " + a.commandLine("tools", "")
	case fault.Withheld:
		return a.withheldAdvice(err.Server)
	case fault.Timeout:
		return "If the tool is slow, raise the entry's timeout."
	case fault.Stalled:
		return advice.Stalled
	case fault.TaskLost:
		return "The server took the call as a task, which can no longer be followed. " +
			"See what it did before you call again."
	}
	return ""
}

func (a *app) withheldAdvice(server string) string {
	return "To see how the tools differ from their pins, run: " + a.commandLine("accept", server)
}

// commandLine is another of our commands, for the same file and state as this one. server may be empty.
func (a *app) commandLine(command, server string) string {
	words := []string{"mcpkeep", command}
	for _, flag := range []struct{ name, value string }{
		{"-c", a.configPath}, {"--dialect", a.dialect}, {"--state-dir", a.stateDir}, {"--profile", a.profile},
	} {
		if flag.value != "" {
			words = append(words, flag.name, shell.Word(flag.value))
		}
	}
	if strings.HasPrefix(server, "-") {
		words = append(words, "--")
	}
	if server != "" {
		words = append(words, shell.Word(server))
	}
	return strings.Join(words, " ")
}
