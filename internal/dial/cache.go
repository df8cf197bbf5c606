package dial

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/child/proc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// This file says which stored record is an entry's.

// recordKeys name two files. Each covers who answers, whose login asks, and the filters.
type recordKeys struct {
	// record also covers the very login, and what the client says of itself.
	record string
	// tools is that of a bare tool list, which serves any client until it has a record. Probe writes one, as earlier releases did.
	tools string
}

// keysOf reports false for an entry that cannot be dialled.
func (c *Connector) keysOf(server config.Server) (recordKeys, bool) {
	identity := statefile.Digest(c.name)
	if server.Transport != config.Custom {
		dialer, err := transport.NewDialer(server)
		if err != nil {
			return recordKeys{}, false
		}
		identity = dialer.Identity()
	}
	filters := server.Tools
	keyOf := func(identity string) string {
		if server.HasHelper() {
			identity = statefile.Digest(identity, c.helperInputs(server))
		}
		return statefile.Digest(identity, c.listOwner(server), strconv.FormatBool(filters.Include == nil),
			statefile.Digest(filters.Include...), statefile.Digest(filters.Exclude...))
	}
	keys := recordKeys{tools: keyOf(identity)}
	if command, isChild := commandOf(server); isChild {
		identity = statefile.Digest(realPath(command.Path), realPath(command.Dir), statefile.Digest(server.Args...),
			statefile.Digest(lastingSettings(command.IdentityEnv())...))
	}
	keys.record = statefile.Digest(keyOf(identity), c.loginID(), c.clientTerms(server))
	if !c.server.Lazy { // its record lacks the other lists, so it must not replace a lazy one's
		keys.record = statefile.Digest(keys.record, "not lazy")
	}
	return keys, true
}

// helperInputs stands in for the credentials that an entry's helpers print, which are not known before a dial.
func (c *Connector) helperInputs(server config.Server) string {
	if server.Transport == config.Stdio { // a child's identity has the folder and the variables already
		return fmt.Sprintf("%q %q", c.name, server.EnvHelper)
	}
	folder, _ := filepath.Abs(homedir.Expand(server.Cwd)) // without one the helper cannot run
	return fmt.Sprintf("%q %q %q %q", c.name, server.HeadersHelper, realPath(folder), server.Env)
}

func (c *Connector) loginID() string {
	if auth := c.currentAuth(); auth != nil {
		return auth.LoginID()
	}
	return ""
}

// clientTerms sums up what a server is told of its client, since it may offer each something else.
func (c *Connector) clientTerms(server config.Server) string {
	host, client := c.Inbound.Hosts()[0], cmp.Or(c.Owner.Client, c.Client)
	terms := []string{
		client.Name, client.Version, string(c.Inbound.Capabilities()), string(server.Protocol), strconv.FormatBool(host.PrefersLegacy),
	}
	for _, root := range host.Roots() {
		terms = append(terms, root.URI)
	}
	return statefile.Digest(terms...)
}

func commandOf(server config.Server) (proc.Command, bool) {
	if server.Transport != config.Stdio {
		return proc.Command{}, false
	}
	command, err := proc.Resolve(server.Command, server.Cwd, server.Env)
	return command, err == nil
}

// windowVariables say which terminal, window or login session a program runs in, and nothing of what a server offers.
// Any other variable may be a credential or a setting. To take one for that wrongly costs only a start.
var windowVariables = strings.Fields(`
	_ PWD OLDPWD SHLVL PPID COLUMNS LINES PS1 PS2 PROMPT* TTY GPG_TTY LS_COLORS LSCOLORS
	TERM TERM_PROGRAM* TERM_SESSION_ID TERM_FEATURES TERMINAL_EMULATOR TERMINFO* TERMCAP COLORTERM COLORFGBG LC_TERMINAL*
	WINDOWID WINDOW STY TMUX TMUX_PANE ZELLIJ* VTE_VERSION GNOME_TERMINAL_* KONSOLE_* TILIX_ID TERMINATOR_* ITERM_* KITTY_*
	ALACRITTY_* WEZTERM_* GHOSTTY_* WARP_*SESSION* WT_SESSION WT_PROFILE_ID SESSIONNAME WSL_INTEROP
	SSH_TTY SSH_CLIENT SSH_CONNECTION SSH_AUTH_SOCK SSH_AGENT_PID
	DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER DESKTOP_STARTUP_ID GIO_LAUNCHED_*
	XDG_SESSION_* XDG_ACTIVATION_TOKEN XDG_VTNR INVOCATION_ID JOURNAL_STREAM MANAGERPID* SYSTEMD_EXEC_PID MEMORY_PRESSURE_*
	SECURITYSESSIONID LAUNCHINSTANCEID XPC_* __CF* SHELL_SESSION_* SHELL_PID EFC_* CHROME_CRASHPAD_PIPE_NAME
	VSCODE_* CURSOR_TRACE_ID CODEX_THREAD_ID OPENCODE_PID NVIM INSIDE_EMACS
	CLAUDE_PID CLAUDE_CODE_SSE_PORT CLAUDE_CODE_*SESSION_ID* CLAUDE_CODE_CHILD_NOTES_DIR CLAUDE_CODE_MESSAGING_*
	STARSHIP_SESSION_KEY ATUIN_SESSION ATUIN_HISTORY_ID POSH_SESSION_ID POSH_PID P9K_* _P9K_* FNM_MULTISHELL_PATH
	DIRENV_DIFF DIRENV_WATCHES __MISE_*`)

// lastingSettings returns those of NAME=value that a new terminal or window has too.
func lastingSettings(env []string) (lasting []string) {
	for _, pair := range env {
		switch name, value, _ := strings.Cut(pair, "="); {
		case name == "PATH":
			lasting = append(lasting, name+"="+statefile.Digest(realFolders(value)...))
		case !glob.Any(windowVariables, strings.ToUpper(name)):
			lasting = append(lasting, pair)
		}
	}
	return lasting
}

// realFolders sees through a version manager that gives each shell a link of its own, and a shell that repeats a folder.
func realFolders(searchPath string) (folders []string) {
	for _, folder := range filepath.SplitList(searchPath) {
		if folder = realPath(folder); !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// realPath leaves a link to a file as it is, since a program may go by the name that it was started under.
func realPath(path string) string {
	folder, file := path, ""
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		folder, file = filepath.Split(path)
	}
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		return filepath.Join(resolved, file)
	}
	return path
}

// filesOf sums up the program, the watched files and those among its arguments. A folder there is left out: it is mostly
// where a server works.
func filesOf(server config.Server) string {
	command, isChild := commandOf(server)
	if !isChild {
		return ""
	}
	stamps := filewatch.Stamps(server.Cwd, server.Watch)
	for _, word := range slices.Concat([]string{command.Path}, server.Args) {
		if flag, value, hasValue := strings.Cut(word, "="); hasValue && strings.HasPrefix(flag, "-") {
			word = value
		}
		if !filepath.IsAbs(word) {
			word = filepath.Join(command.Dir, word)
		}
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() {
			target, _ := filepath.EvalSymlinks(word) // a package store gives all its files one time
			stamps = append(stamps, fmt.Sprint(target, info.Size(), info.ModTime().UnixNano()))
		}
	}
	return statefile.Digest(stamps...)
}
