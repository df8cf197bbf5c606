package proc

import (
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// The basic variables say who the user is and where things are. They are part of a server's identity,
// which keys its stored tool list, so these two lists never change.
var (
	basics        = strings.Fields(`PATH HOME USER LANG LC_ALL TERM SHELL TMPDIR`)
	windowsBasics = strings.Fields(`
		ALLUSERSPROFILE APPDATA COMMONPROGRAMFILES COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA NUMBER_OF_PROCESSORS OS
		PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT
		TEMP TMP USERDOMAIN USERNAME USERPROFILE WINDIR`)
)

// machineSettings describe the machine: its network, its certificate authorities, its package mirrors,
// its locale and screen, and where its runtimes are. None of them loads code or turns a check off.
var machineSettings = strings.Fields(`
	NO_PROXY NODE_USE_ENV_PROXY

	SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA NPM_CONFIG_CAFILE
	REQUESTS_CA_BUNDLE CURL_CA_BUNDLE AWS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT UV_NATIVE_TLS DENO_CERT DENO_TLS_CA_STORE
	GRPC_DEFAULT_SSL_ROOTS_FILE_PATH

	NPM_CONFIG_REGISTRY PIP_INDEX_URL UV_INDEX_URL UV_DEFAULT_INDEX GOPROXY

	TZ TZDIR LANGUAGE LOGNAME TEMP TMP DISPLAY WAYLAND_DISPLAY XAUTHORITY

	JAVA_HOME DOTNET_ROOT GOROOT GOPATH CARGO_HOME RUSTUP_HOME NVM_DIR VOLTA_HOME PYENV_ROOT ASDF_DATA_DIR
	MISE_DATA_DIR UV_CACHE_DIR UV_PYTHON_INSTALL_DIR PLAYWRIGHT_BROWSERS_PATH

	DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_TLS DOCKER_TLS_VERIFY DOCKER_CERT_PATH DOCKER_API_VERSION
	DOCKER_DEFAULT_PLATFORM DOCKER_CONTENT_TRUST DOCKER_CONTENT_TRUST_SERVER
	CONTAINER_HOST CONTAINER_CONNECTION CONTAINER_SSHKEY CONTAINERS_CONF CONTAINERS_REGISTRIES_CONF
	CONTAINERS_STORAGE_CONF`)

// An environment maps canonical names to values.
type environment map[string]string

// canonical gives one spelling to the names that the system takes for the same.
func canonical(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

// inherit returns the host's variables that allowed accepts.
func inherit(allowed func(name, value string) bool) environment {
	env := environment{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if allowed(canonical(name), value) {
			env[canonical(name)] = value
		}
	}
	return env
}

func isBasic(name, _ string) bool {
	if runtime.GOOS == "windows" && slices.Contains(windowsBasics, name) {
		return true
	}
	return slices.Contains(basics, name) || strings.HasPrefix(name, "XDG_")
}

// isMachineSetting ignores case, since programs differ over HTTPS_PROXY and https_proxy.
func isMachineSetting(name, value string) bool {
	if redact.IsProxySetting(name) {
		return true // even with a password, without which the child has no network; redact hides it
	}
	listed := slices.Contains(machineSettings, strings.ToUpper(name)) || isLocale(name)
	holdsCredentials := len(redact.InURL(value)) > 0
	return listed && !holdsCredentials
}

// isLocale names each category, since people pass secrets through ssh under other LC_ names.
func isLocale(name string) bool {
	switch name {
	case "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME":
		return true
	}
	return false
}

// identifying returns the basic variables, with the entry's own on top.
func identifying(own map[string]string) environment {
	env := inherit(isBasic)
	for name, value := range own {
		env[canonical(name)] = value
	}
	return env
}

// withMachineSettings returns env, and the settings that it has no word on in any spelling.
func (env environment) withMachineSettings() environment {
	whole := inherit(isMachineSetting)
	whole["PYTHONUNBUFFERED"] = "1" // or a reply that is printed with no flush never leaves the child
	for own := range env {
		maps.DeleteFunc(whole, func(name, _ string) bool { return strings.EqualFold(name, own) })
	}
	maps.Copy(whole, env)
	return whole
}

// addToPath puts folder first on the PATH, unless it is there already.
func (env environment) addToPath(folder string) {
	folders := filepath.SplitList(env["PATH"])
	if !slices.Contains(folders, folder) {
		env["PATH"] = strings.Join(slices.Insert(folders, 0, folder), string(filepath.ListSeparator))
	}
}

// pairs returns NAME=value for each variable, in the order of the names.
func (env environment) pairs() []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}
