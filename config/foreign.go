package config

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/joho/godotenv"

	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

// foreignKey decodes the current key if it is another client's. Their spellings are understood in
// every dialect, so that a wrong guess at the dialect never loses a restriction.
func (e *entry) foreignKey(n *node) bool {
	switch e.key {
	case "enabled", "disabled", "sandboxEnabled", "sandbox", "envFile": // read elsewhere
	case "oauth.enabled":
		e.flag(n)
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
		if _, isFlag := parseFlag(n.text); isFlag {
			e.fail("must be a mapping or a list of names, not a flag")
		} else if n.isEmpty() && e.dialect == Native {
			e.warn("[] offers no tools; write {} for an empty section")
		}
		e.nativeKey("tools.include", n)
	case "trust": // Gemini's flag only skips its own confirmation
		_, isFlag := parseFlag(n.text)
		return isFlag && e.dialect != Native
	case "timeout":
		e.nativeKey("timeout", e.foreignTimeout(n))
	case "headersHelper":
		e.nativeKey("headers_helper", n)
	case "authProviderType":
		if n.text == "dynamic_discovery" { // Gemini's name for plain OAuth
			e.useOAuth = true
			break
		}
		e.fail("is not supported; give the credentials in headers or oauth")
	default:
		return e.foreignOAuthKey(n)
	}
	return true
}

func (e *entry) foreignOAuthKey(n *node) bool {
	switch e.key {
	case "auth": // Cursor's static client
		if n.get("CLIENT_ID") == nil {
			return n.isEmpty()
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
		if e.oauth.RedirectURI == "" && e.oauth.RedirectPort != 0 {
			e.oauth.RedirectURI = fmt.Sprintf("http://localhost:%d/callback", e.oauth.RedirectPort)
		}
	default:
		return false
	}
	return true
}

// foreignTimeout gives a bare number its dialect's unit.
func (e *entry) foreignTimeout(n *node) *node {
	if e.dialect == Native {
		return n
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(e.expanded(n)), 64)
	if err != nil {
		return n
	}
	small := number < 1000 // too small to be meant as milliseconds
	inSeconds, documented := small, false
	if e.dialect == Claude || e.dialect == Gemini || e.dialect == Cline {
		inSeconds, documented = e.dialect == Cline, true
	}
	unit, name := "ms", "milliseconds"
	if inSeconds {
		unit, name = "s", "seconds"
	}
	if !documented || e.guessed || small && !inSeconds {
		e.warn(`%s is read as %s; clients differ on the unit, so write it to be sure, as in "60s"`, quoted(n), name)
	}
	return &node{kind: scalar, line: n.line, text: strconv.FormatFloat(number, 'f', -1, 64) + unit}
}

func (e *entry) finishForeign() {
	s := &e.server
	e.restrict()
	if n := e.node.get("envFile"); n != nil {
		e.key, e.line = "envFile", n.line
		e.addEnvFile(n)
	}
	oauthOn, oauthSwitched := parseFlag(e.expanded(e.node.get("oauth", "enabled")))
	if oauthSwitched {
		e.useOAuth = oauthOn
	} else if e.dialect != Native && e.lines["oauth"] > 0 && e.lines["auth"] == 0 {
		e.useOAuth = true
	}
	if s.Transport == "" && e.node.get("httpUrl") != nil {
		s.Transport = HTTP
	} else if s.Transport == "" && s.URL != "" && e.dialect == Gemini {
		s.Transport = SSE
	}
	if e.dialect != VSCode {
		return
	}
	if s.Transport == HTTP { // VS Code falls back to SSE
		s.Transport = ""
	}
	if s.Command != "" && !filepath.IsAbs(s.Cwd) {
		s.Cwd = filepath.Join(e.workspace, s.Cwd)
	}
}

// expanded reads a value whose errors are reported where it is decoded.
func (e *entry) expanded(n *node) string {
	text, _ := e.expand(n.scalarText(), 0)
	return text
}

// godotenv would take the comment in `NAME= # comment` for the value.
var onlyComment = regexp.MustCompile(`(?m)^([ \t]*(?:export )?[\w.]+[ \t]*=)[ \t]+#.*$`)

// addEnvFile adds a dotenv file's variables. The entry's own env wins, even with a null.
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
	text = onlyComment.ReplaceAll(text, []byte("$1"))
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
		if e.node.get("env").member(name) == nil {
			e.server.Env[name] = strings.ReplaceAll(value, "\x00", "$")
		}
	}
}
