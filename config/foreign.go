package config

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/joho/godotenv"

	"github.com/mcpkeep/mcpkeep/internal/textfile"
)

// foreignKey decodes the current key if it is another client's. Their spellings are understood in
// every dialect, so that a wrong guess at the dialect never loses a restriction.
func (e *entry) foreignKey(n *node) bool {
	switch e.key {
	case "enabled", "disabled", "sandboxEnabled", "sandbox", "envFile", "oauth.enabled": // read elsewhere
	case "description", "name", "gallery", "version", "dev", "icon": // only for a client's own screens
	case "autoApprove", "alwaysAllow": // the host decides whom to ask; see the trust key
	case "type", "transportType":
		e.nativeKey("transport", n)
	case "serverUrl", "httpUrl":
		e.nativeKey("url", n)
	case "url":
		return e.node.get("httpUrl") != nil // Gemini prefers httpUrl
	case "includeTools", "allowedTools", "enabledTools", "enabled_tools":
		e.nativeKey("tools.include", n)
	case "excludeTools", "disabledTools", "disabled_tools":
		e.nativeKey("tools.exclude", n)
	case "tools":
		if n.kind == mapping {
			return false
		}
		e.nativeKey("tools.include", n)
	case "trust": // Gemini's flag only skips its own confirmation
		_, isFlag := parseFlag(n.text)
		return isFlag && e.dialect != Native
	case "timeout":
		e.nativeKey("timeout", e.foreignTimeout(n))
	case "headersHelper", "authProviderType":
		e.fail("is not supported; give the credentials in headers or oauth")
	default:
		return e.foreignOAuthKey(n)
	}
	return true
}

func (e *entry) foreignOAuthKey(n *node) bool {
	switch e.key {
	case "auth": // Cursor's static client
		if n.kind != mapping {
			return false
		}
		e.useOAuth = true
		e.section("auth.", n)
	case "oauth.clientId", "auth.CLIENT_ID":
		e.nativeKey("oauth.client_id", n)
	case "oauth.clientSecret", "auth.CLIENT_SECRET":
		e.nativeKey("oauth.client_secret", n)
	case "oauth.scopes", "auth.scopes":
		e.nativeKey("oauth.scope", n)
	case "oauth.redirectUri":
		e.nativeKey("oauth.redirect_uri", n)
	case "oauth.callbackPort": // Claude Code registers localhost, not 127.0.0.1
		e.nativeKey("oauth.redirect_port", n)
		e.oauth.RedirectURI = fmt.Sprintf("http://localhost:%d/callback", e.oauth.RedirectPort)
	default:
		return false
	}
	return true
}

// foreignTimeout gives a bare number its dialect's unit.
func (e *entry) foreignTimeout(n *node) *node {
	number, err := strconv.ParseFloat(strings.TrimSpace(n.text), 64)
	if err != nil || e.dialect == Native || e.dialect == Cline {
		return n
	}
	const plausibleMilliseconds = 1000
	unit, name := "ms", "milliseconds"
	certain := e.dialect == Claude || e.dialect == Gemini
	if !certain && number < plausibleMilliseconds {
		unit, name = "s", "seconds"
	}
	if !certain || number < plausibleMilliseconds {
		e.warn(`%s is read as %s; clients differ on the unit, so write it to be sure, as in "60s"`, n.text, name)
	}
	return &node{kind: scalar, line: n.line, text: strconv.FormatFloat(number, 'f', -1, 64) + unit}
}

func (e *entry) finishForeign() {
	s := &e.server
	s.Tools.Exclude = append(s.Tools.Exclude, e.excludedTools(e.name)...)
	if setting := e.sandbox(e.node); setting != nil && s.URL == "" {
		e.key, e.line = "sandbox", setting.line
		e.fail("asks for a sandbox, which mcpkeep cannot provide; it will not run the server without one")
	}
	if n := e.node.get("envFile"); n != nil {
		e.key, e.line = "envFile", n.line
		e.addEnvFile(n)
	}
	if e.dialect == Native {
		return
	}
	if s.Transport == "" && e.node.get("httpUrl") != nil {
		s.Transport = HTTP
	} else if s.Transport == "" && s.URL != "" && e.dialect == Gemini {
		s.Transport = SSE
	}
	if e.dialect == VSCode && s.Command != "" && s.Cwd == "" {
		s.Cwd = e.workspace
	}
	if on, isFlag := parseFlag(e.node.get("oauth", "enabled").scalarText()); e.lines["oauth"] > 0 && (on || !isFlag) {
		e.useOAuth = true
	}
}

// addEnvFile adds a dotenv file's variables. The entry's own env wins.
func (e *entry) addEnvFile(n *node) {
	path, ok := e.path(n)
	if !ok {
		return
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(e.workspace, path)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		e.fail("%s is not a regular file", path)
		return
	}
	text, err := textfile.ReadFile(path, maxFileBytes)
	if err != nil {
		e.fail("%v", fileProblem(path, err))
		return
	}
	// godotenv would expand $NAME inside a password, so dollars travel as NUL, which text cannot hold.
	variables, err := godotenv.UnmarshalBytes(bytes.ReplaceAll(text, []byte("$"), []byte{0}))
	if _, nameless := variables[""]; err != nil || nameless {
		e.fail("%s is not a list of NAME=value lines", path) // the parser's message quotes the file
		return
	}
	if e.server.Env == nil {
		e.server.Env = map[string]string{}
	}
	for name, value := range variables {
		if _, own := e.server.Env[name]; !own {
			e.server.Env[name] = strings.ReplaceAll(value, "\x00", "$")
		}
	}
}
