package dial

import (
	"slices"
	"strings"
	"unicode"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
)

// loginHint returns what to add to the text of a failure that a login would mend, and otherwise "".
func (c *Connector) loginHint(failure *fault.Error) string {
	switch failure.Cause {
	case fault.LoginNeeded, fault.Unauthorized, fault.InsufficientScope:
	default:
		return ""
	}
	switch auth := c.currentAuth(); {
	case auth == nil && c.Owner.Pooled && !hasAuthorization(c.server):
		return "; if the server uses OAuth, give the entry `auth: oauth`, since a pooled connection never signs in"
	case auth == nil || !auth.Interactive():
		return ""
	case !auth.Wanted():
		return "; if the server uses OAuth, " + c.howToLogIn(auth)
	default:
		return "; to log in, " + c.howToLogIn(auth)
	}
}

// howToLogIn gives a command only if the command line can reach the same entry and the same tokens.
// The command comes last, so that all the rest of the line can be pasted.
func (c *Connector) howToLogIn(auth *oauth.Client) string {
	const inProgram = "call Supervisor.Login"
	_, inFiles := c.SignIn.Tokens.(oauth.FileStore)
	movedByHost := c.Resolve != nil && auth.Server.URL != c.server.URL
	if c.Owner.User != "" {
		return "call Supervisor.BeginLogin for this user"
	}
	if !inFiles || movedByHost {
		return inProgram
	}
	var flags []string
	file, fromFile := c.entryFile()
	if fromFile {
		flags = append(flags, "-c", file.Path)
		if file.Dialect != "" {
			flags = append(flags, "--dialect", string(file.Dialect))
		}
	}
	flags = append(flags, "--state-dir", c.StateDir)
	if c.Profile != "default" {
		flags = append(flags, "--profile", c.Profile)
	}
	if !fromFile && c.name == URLEntry && auth.Optional && oauth.Terms(auth.Server) == "" {
		return c.howToLogInByURL(flags)
	}
	command := loginCommand(c.name, flags)
	if fromFile && file.Project != "" {
		command = "cd " + shell.Word(file.Project) + "; " + command
	}
	switch {
	case strings.ContainsFunc(command, unicode.IsControl):
		return inProgram
	case !fromFile:
		return inProgram + ", or put the entry in a config file and run: " + command
	}
	return "run: " + command
}

// URLEntry is the name of the entry that the command line makes of a URL. Since `mcpkeep run URL` and
// `mcpkeep login URL` both use it, they find the same tokens.
const URLEntry = "remote"

func (c *Connector) howToLogInByURL(flags []string) string {
	if address := c.server.URL; c.Secrets.Text(address) == address {
		return "run: " + loginCommand(address, flags)
	}
	return "put the server's address, which has a secret in it, in place of URL, and run: " + loginCommand("URL", flags)
}

func (c *Connector) entryFile() (config.Origin, bool) {
	if c.Owner.Config == nil || c.Owner.Config() == nil {
		return config.Origin{}, false
	}
	return c.Owner.Config().Origin(c.name)
}

func loginCommand(name string, flags []string) string {
	arguments := append([]string{name}, flags...)
	if strings.HasPrefix(name, "-") {
		arguments = slices.Concat(flags, []string{"--", name})
	}
	command := "mcpkeep login"
	for _, argument := range arguments {
		command += " " + shell.Word(argument)
	}
	return command
}
