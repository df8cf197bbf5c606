package redact

import (
	"encoding/base64"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var (
	secretName = lazy.Regexp(`(?i)token|secret|passw|passphrase|(?:\b|_)pass(?:\b|_)|pwd|credential|auth|` +
		`cookie|key|\bpat\b|_pat$|signature`)
	plainName = lazy.Regexp(`(?i)^(?:.*path|.*[_-](?:dir|file|mode|type|method)|.*max[_-]tokens|` +
		`home|user|username|lang|lc_.*|term|shell|tz|tmpdir|accept.*|content-type|user-agent)$`)
	// plainValue is a word, a number or a path.
	plainValue = lazy.Regexp(`^(?:[a-z]{1,12}|[A-Z]{1,12}|[0-9.]{1,15}|(?:/|~/|\./|[A-Za-z]:[\\/]).*)$`)
)

// InSetting returns the secrets in a named value: a variable, a header or a query parameter.
// Any value of 8 bytes or more counts, unless its name or its look says that it is a word, a
// number or a path. So do the secrets within it, if it is JSON or a connection string.
func InSetting(name, value string) []string {
	var f finder
	f.setting(name, value)
	return f.found()
}

// InURL returns the secrets in a URL's user, path and query.
func InURL(raw string) []string {
	var f finder
	f.url(raw)
	return f.found()
}

// InArgs returns the secrets in a command's arguments: after secret-looking names, and within URLs,
// JSON and connection strings.
func InArgs(args []string) []string {
	var f finder
	f.args(args)
	return f.found()
}

// InEndpoint returns the secrets in all that a dial connects with, the host's proxies included.
func InEndpoint(rawURL string, args []string, settings ...map[string]string) []string {
	var f finder
	f.url(rawURL)
	f.args(args)
	f.hostProxies()
	for _, set := range settings {
		for name, value := range set {
			f.setting(name, value)
		}
	}
	return f.found()
}

// IsProxySetting reports whether a variable of this name holds a proxy's URL.
func IsProxySetting(name string) bool {
	switch strings.ToUpper(name) {
	case "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "FTP_PROXY":
		return true
	}
	return false
}

// maxNesting bounds texts within texts, as with a URL in a connection string in JSON.
const maxNesting = 4

// A finder collects secrets.
type finder struct {
	secrets []string
	nesting int
}

// found is in a fixed order, so that an entry that is loaded twice is equal to itself.
func (f *finder) found() []string {
	slices.Sort(f.secrets)
	return slices.Compact(f.secrets)
}

func (f *finder) add(secret string) {
	if secret != "" {
		f.secrets = append(f.secrets, secret)
	}
}

// addValue adds a value that is secret as a whole. "Bearer x" may be echoed as "x", and basic credentials decoded.
func (f *finder) addValue(value string) {
	if value == "true" || value == "false" {
		return
	}
	f.add(value)
	scheme, credentials, _ := strings.Cut(value, " ")
	f.add(credentials)
	if login, err := base64.StdEncoding.DecodeString(credentials); err == nil && strings.EqualFold(scheme, "basic") {
		_, password, _ := strings.Cut(string(login), ":")
		f.add(password)
	}
}

func (f *finder) setting(name, value string) {
	value = strings.TrimSpace(value)
	if isSecretSetting(name, value) {
		f.addValue(value)
	}
	f.within(value)
}

func isSecretSetting(name, value string) bool {
	const shortestUnnamed = 8
	isShellFolder := (name == "PWD" || name == "OLDPWD") && filepath.IsAbs(value)
	switch {
	case plainName().MatchString(name), isShellFolder:
		return false
	case secretName().MatchString(name):
		return true
	}
	isWebAddress := strings.HasPrefix(value, "http://") || strings.HasPrefix(value, "https://")
	return len(value) >= shortestUnnamed && !plainValue().MatchString(value) && !isWebAddress
}

func (f *finder) url(raw string) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return
	}
	if password, ok := u.User.Password(); ok {
		f.add(password)
	} else {
		f.add(u.User.Username())
	}
	if u.User != nil && strings.HasPrefix(u.Scheme, "http") { // as they are sent, to a server or a proxy
		password, _ := u.User.Password()
		f.add(base64.RawStdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password)))
	}
	const keyLength = 24 // hosted servers put keys in the path
	for segment := range strings.SplitSeq(u.Path, "/") {
		if len(segment) >= keyLength && strings.ContainsAny(segment, "0123456789") {
			f.add(segment)
		}
	}
	for name, values := range u.Query() {
		for _, value := range values {
			f.setting(name, value)
		}
	}
}

func (f *finder) args(args []string) {
	for i, arg := range args {
		f.argument(arg)
		isBareFlag := strings.HasPrefix(arg, "-") && !strings.ContainsAny(arg, "=:")
		valueFollows := i+1 < len(args) && !strings.HasPrefix(args[i+1], "-")
		if isBareFlag && valueFollows {
			f.namedArgument(arg, args[i+1])
		}
	}
}

func (f *finder) argument(arg string) {
	f.within(arg)
	cut := strings.IndexAny(arg, "=:")
	if cut < 0 {
		return
	}
	name, value := arg[:cut], arg[cut+1:]
	f.namedArgument(name, value)
	wrapsAnother := strings.HasPrefix(name, "-") && !strings.HasPrefix(value, "-") // as in --env=API_KEY=x
	switch {
	case wrapsAnother:
		f.argument(value)
	case arg[cut] == '=':
		f.within(value)
	default:
		f.url(value) // as in jdbc:mysql://…
	}
}

func (f *finder) namedArgument(name, value string) {
	if secretName().MatchString(name) && !strings.ContainsAny(name, ` /{`) {
		f.setting(name, value)
	}
}

// hostProxies adds the passwords of the host's proxies, which a child inherits.
func (f *finder) hostProxies() {
	for _, pair := range os.Environ() {
		name, address, _ := strings.Cut(pair, "=")
		if !IsProxySetting(name) {
			continue
		}
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		f.within(address)
	}
}
