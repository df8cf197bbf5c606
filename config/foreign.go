package config

import (
	"fmt"
	"path/filepath"
)

// sharedKey returns the reading of a key that several clients have. These are understood in every
// dialect, so that a wrong guess at the dialect never loses a restriction.
func sharedKey(key string) reading {
	switch key {
	case "enabled", "disabled", "sandboxEnabled", "sandbox", // read elsewhere
		"description", "name", "gallery", "version", "dev", "icon", // only for a client's own screens
		"autoApprove", "alwaysAllow": // the host decides whom to ask; see the trust key
		return ignored
	case "type", "transportType":
		return as("transport")
	case "serverUrl", "httpUrl":
		return as("url")
	case "url":
		return readURL
	case "includeTools", "allowedTools", "enabledTools", "enabled_tools":
		return as("tools.include")
	case "excludeTools", "disabledTools", "disabled_tools":
		return as("tools.exclude")
	case "tools":
		return readTools
	case "trust":
		return readTrust
	case "timeout":
		return readTimeout
	case "envFile":
		return addsTo("envFile", readEnvFile)
	case "headersHelper":
		return as("headers_helper")
	}
	return sharedOAuthKey(key)
}

func sharedOAuthKey(key string) reading {
	switch key {
	case "oauth.enabled":
		return func(e *entry, n *node) { e.flag(n) }
	case "authProviderType":
		return readAuthProvider
	case "auth":
		return readAuth
	case "oauth.clientId", "auth.CLIENT_ID":
		return as("oauth.client_id")
	case "oauth.clientSecret", "auth.CLIENT_SECRET":
		return as("oauth.client_secret")
	case "oauth.scopes", "auth.scopes":
		return as("oauth.scope")
	case "oauth.redirectUri":
		return as("oauth.redirect_uri")
	case "oauth.callbackPort":
		return readCallbackPort
	}
	return nil
}

func readURL(e *entry, n *node) {
	if e.node.get("httpUrl") == nil { // Gemini prefers httpUrl
		e.nativeKey("url", n)
	}
}

func readTools(e *entry, n *node) {
	_, isFlag := parseFlag(n.text)
	switch {
	case n.kind == mapping:
		e.nativeKey("tools", n)
		return
	case isListOfEntries(n):
		readToolPolicies(e, n)
		return
	case isFlag:
		e.fail("must be a mapping or a list of names, not a flag")
	case n.isEmpty() && e.isNative():
		e.warn("[] offers no tools; write {} for an empty section")
	}
	e.nativeKey("tools.include", n)
}

func readTrust(e *entry, n *node) {
	_, isFlag := parseFlag(n.text)
	if !isFlag || e.isNative() { // Gemini's flag only skips its own confirmation
		e.nativeKey("trust", n)
	}
}

// readTimeout gives a bare number its client's unit, and says so where that may be wrong.
func readTimeout(e *entry, n *node) {
	number, bare := e.bareNumber(n)
	if !bare || e.isNative() {
		e.nativeKey("timeout", n)
		return
	}
	small := number < 1000 // too small to be meant as milliseconds
	reading := e.client.timeoutUnit
	documented := reading != unit{}
	switch {
	case !documented && small:
		reading = seconds
	case !documented:
		reading = milliseconds
	}
	if !documented || e.guessed || small && reading == milliseconds {
		e.warn(`%s is read as %s; clients differ on the unit, so write it to be sure, as in "60s"`,
			quoted(n), reading.name)
	}
	reading.in("timeout")(e, n)
}

func readAuthProvider(e *entry, n *node) {
	if n.text != "dynamic_discovery" { // Gemini's name for plain OAuth
		e.fail("is not supported; give the credentials in headers or oauth")
	}
	e.auth = authOAuth
}

func readAuth(e *entry, n *node) {
	switch {
	case n.get("CLIENT_ID") != nil: // Cursor's static client
		e.auth = authOAuth
		e.section("auth.", n)
	case !n.isEmpty():
		e.nativeKey("auth", n)
	}
}

func readCallbackPort(e *entry, n *node) {
	e.nativeKey("oauth.redirect_port", n)
	if e.oauth.RedirectURI == "" && e.oauth.RedirectPort != 0 { // Claude Code registers localhost, not 127.0.0.1
		e.oauth.RedirectURI = fmt.Sprintf("http://localhost:%d/callback", e.oauth.RedirectPort)
	}
}

func (e *entry) finishForeign() {
	s := &e.server
	for _, add := range e.additions {
		add()
	}
	e.restrict()
	oauthOn, oauthSwitched := parseFlag(e.expanded(e.node.get("oauth", "enabled")))
	hasOnlySettings := !e.isNative() && e.lines["oauth"] > 0 && e.lines["auth"] == 0
	switch {
	case oauthSwitched && !oauthOn:
		e.auth = authNone
	case oauthSwitched, hasOnlySettings:
		e.auth = authOAuth
	}
	if s.Transport == "" && e.node.get("httpUrl") != nil {
		s.Transport = HTTP
	}
	if e.client.startsInWorkspace {
		e.startIn(e.workspace)
	}
	if e.client.finish != nil {
		e.client.finish(e)
	}
}

// startIn makes folder the child's own, or the base of its relative cwd.
func (e *entry) startIn(folder string) {
	s := &e.server
	hasProcess := s.Command != "" || s.HeadersHelper != ""
	if hasProcess && !filepath.IsAbs(s.Cwd) {
		s.Cwd = filepath.Join(folder, s.Cwd)
	}
}
