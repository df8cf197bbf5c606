package redact

import (
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

var (
	secretName = regexp.MustCompile(`(?i)token|secret|passw|passphrase|(?:\b|_)pass(?:\b|_)|pwd|credential|auth|cookie|key|\bpat\b|_pat$|signature`)
	plainName  = regexp.MustCompile(`(?i)^(?:.*path|.*[_-](?:dir|file|mode|type|method)|.*max[_-]tokens|home|user|username|lang|lc_.*|term|shell|tz|tmpdir|accept.*|content-type|user-agent)$`)
	plainValue = regexp.MustCompile(`^(?:[a-z]{1,12}|[A-Z]{1,12}|[0-9.]{1,15}|(?:/|~/|\./|[A-Za-z]:[\\/]).*)$`)
)

// InSetting returns the secrets in a named value: a variable, a header or a query parameter.
// Any value of 8 bytes or more counts, unless its name or its look says that it is a word, a
// number or a path.
func InSetting(name, value string) []string {
	value = strings.TrimSpace(value)
	switch {
	case plainName.MatchString(name), value == "true", value == "false":
		return nil
	case secretName.MatchString(name):
	case len(value) < 8 || plainValue.MatchString(value):
		return nil
	case strings.HasPrefix(value, "http://"), strings.HasPrefix(value, "https://"):
		return InURL(value)
	}
	secrets := append(InURL(value), value)
	if _, credentials, found := strings.Cut(value, " "); found {
		secrets = append(secrets, credentials) // "Bearer x" may be echoed as "x"
	}
	return secrets
}

// InURL returns the secrets in a URL's user, path and query.
func InURL(raw string) []string {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return nil
	}
	var secrets []string
	if password, ok := u.User.Password(); ok {
		secrets = append(secrets, password)
	} else if u.User != nil {
		secrets = append(secrets, u.User.Username())
	}
	const keyLength = 24 // hosted servers put keys in the path
	for segment := range strings.SplitSeq(u.Path, "/") {
		if len(segment) >= keyLength && strings.ContainsAny(segment, "0123456789") {
			secrets = append(secrets, segment)
		}
	}
	for name, values := range u.Query() {
		for _, value := range values {
			secrets = append(secrets, InSetting(name, value)...)
		}
	}
	return secrets
}

// InArgs returns the secrets in a command's arguments: in URLs, and after secret-looking names.
func InArgs(args []string) []string {
	var secrets []string
	for i, arg := range args {
		secrets = append(secrets, InURL(arg)...)
		if flag, setting, _ := strings.Cut(arg, "="); strings.HasPrefix(flag, "-") && !strings.HasPrefix(setting, "-") && setting != "" {
			secrets = append(secrets, InArgs([]string{setting})...) // as in --env=API_KEY=x
		}
		name, value := arg, ""
		if cut := strings.IndexAny(arg, "=:"); cut >= 0 {
			name, value = arg[:cut], arg[cut+1:]
			secrets = append(secrets, InURL(value)...)
		} else if strings.HasPrefix(arg, "-") && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		if secretName.MatchString(name) && !strings.ContainsAny(name, " /") {
			secrets = append(secrets, InSetting(name, value)...)
		}
	}
	return secrets
}

// IsProxySetting reports whether a variable of this name holds a proxy's URL.
func IsProxySetting(name string) bool {
	switch strings.ToUpper(name) {
	case "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "FTP_PROXY":
		return true
	}
	return false
}

// inHostProxies returns the passwords of the host's proxies, which a child inherits.
func inHostProxies() []string {
	var secrets []string
	for _, pair := range os.Environ() {
		name, address, _ := strings.Cut(pair, "=")
		if !IsProxySetting(name) {
			continue
		}
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		secrets = append(secrets, InURL(address)...)
	}
	return secrets
}

// InEndpoint returns the secrets in all that a dial connects with, the host's proxies included.
func InEndpoint(rawURL string, args []string, settings ...map[string]string) []string {
	secrets := slices.Concat(InURL(rawURL), InArgs(args), inHostProxies())
	for _, set := range settings {
		for name, value := range set {
			secrets = append(secrets, InSetting(name, value)...)
		}
	}
	return secrets
}
