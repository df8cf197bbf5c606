package proc

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

var must = assert.NoError

// program creates an executable file that is never run.
func program(t *testing.T, parts ...string) string {
	path := filepath.Join(parts...)
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, nil, 0o700))
	return path
}

func searchPath(folders ...string) string {
	return strings.Join(folders, string(filepath.ListSeparator))
}

func TestOnlyAllowedVariablesAreInherited(t *testing.T) {
	allowed := map[string]bool{
		"HOME": true, "USER": true, "LANG": true, "LC_ALL": true, "TERM": true, "SHELL": true, "XDG_DATA_HOME": true,
		"AWS_SECRET_ACCESS_KEY": false, "LD_PRELOAD": false, "NODE_OPTIONS": false, "SSH_AUTH_SOCK": false,
		"HOMEBREW_TOKEN": false, "MY_PATH": false, "XDG": false, "HOME USER": false,
		"HTTPS_PROXY": true, "https_proxy": true, "no_proxy": true, "NODE_EXTRA_CA_CERTS": true, "SSL_CERT_FILE": true,
		"TZ": true, "LC_CTYPE": true, "LC_TOKEN": false, "PROXY_PASSWORD": false, "NODE_TLS_REJECT_UNAUTHORIZED": false,
		"APPDATA": runtime.GOOS == "windows", "home": runtime.GOOS == "windows",
	}
	tool := program(t, t.TempDir(), "tool")
	for name := range allowed {
		t.Setenv(name, "a=b")
	}
	got, err := Resolve(tool, "", nil)
	must(t, err)
	for name, want := range allowed {
		if slices.Contains(got.Env, canonical(name)+"=a=b") != want {
			t.Errorf("%s inherited: %t", name, !want)
		}
	}
	got, err = Resolve(tool, "", map[string]string{"LANG": "", "OWN": "1"})
	must(t, err)
	if !slices.Contains(got.Env, "LANG=") || slices.Contains(got.Env, "LANG=a=b") || !slices.Contains(got.Env, "OWN=1") {
		t.Errorf("%q", got.Env)
	}
}

func TestMachineSettingsYieldToTheEntryAndCarryNoCredentials(t *testing.T) {
	t.Setenv("https_proxy", "http://host-proxy.invalid")
	t.Setenv("HTTP_PROXY", "http://me:pass@host-proxy.invalid")
	t.Setenv("PIP_INDEX_URL", "https://me:pass@mirror.invalid")
	t.Setenv("UV_INDEX_URL", "https://mirror.invalid")
	got, err := Resolve(program(t, t.TempDir(), "tool"), "", map[string]string{"HTTPS_PROXY": "", "PYTHONUNBUFFERED": ""})
	must(t, err)
	for pair, want := range map[string]bool{
		"HTTPS_PROXY=":                                 true,
		"https_proxy=http://host-proxy.invalid":        false,
		"HTTP_PROXY=http://me:pass@host-proxy.invalid": true,
		"PIP_INDEX_URL=https://me:pass@mirror.invalid": false,
		"UV_INDEX_URL=https://mirror.invalid":          true,
		"PYTHONUNBUFFERED=1":                           false,
	} {
		if slices.Contains(got.Env, pair) != want {
			t.Errorf("%s is passed on: %t", pair, !want)
		}
	}
}

// Stored tool lists are keyed by this.
func TestIdentityEnvIsAsReleased(t *testing.T) {
	tool := program(t, t.TempDir(), "tool")
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); name != "" {
			t.Setenv(name, "") // which restores it afterwards
			must(t, os.Unsetenv(name))
		}
	}
	for _, name := range []string{"HOME", "TERM", "XDG_SESSION_ID", "XDG_DATA_HOME", "HTTPS_PROXY", "TZ", "LC_CTYPE"} {
		t.Setenv(name, "host")
	}
	got, err := Resolve(tool, "", map[string]string{"NO_PROXY": "own", "A": "1", "A1": "2"})
	must(t, err)
	want := []string{"A=1", "A1=2", "HOME=host", "NO_PROXY=own", "PATH=" + filepath.Dir(tool), "XDG_DATA_HOME=host"}
	if !slices.Equal(got.IdentityEnv(), want) {
		t.Errorf("%q", got.IdentityEnv())
	}
}

func TestLookup(t *testing.T) {
	root := t.TempDir()
	a, b, hosts := filepath.Join(root, "a"), filepath.Join(root, "b"), filepath.Join(root, "hosts")
	inA, inB := program(t, a, "tool"), program(t, b, "tool")
	program(t, hosts, "tool")
	program(t, root, "tool")
	must(t, os.WriteFile(filepath.Join(root, "notes"), nil, 0o600))
	t.Setenv("PATH", hosts)
	t.Setenv("HOME", root)
	t.Setenv("USERPROFILE", root)
	for _, c := range []struct{ name, command, dir, path, want, wantPath, cause string }{
		{name: "first on the child's PATH", command: "tool", path: searchPath(b, a), want: inB, wantPath: searchPath(b, a)},
		{name: "its folder joins the PATH", command: inA, path: b, want: inA, wantPath: searchPath(a, b)},
		{name: "relative to cwd", command: "./tool", dir: a, want: inA, wantPath: a},
		{name: "home", command: "~/b/tool", dir: "~/a", want: inB, wantPath: b},
		{name: "an empty folder is not cwd", command: "tool", dir: root, path: searchPath("", a), want: inA, wantPath: searchPath("", a)},

		{name: "not on the PATH", command: "npx", path: searchPath("/one", "/two"), want: searchPath("/one", "/two"), cause: fault.CommandMissing},
		{name: "the host's PATH does not count", command: "tool", want: "PATH (empty)", cause: fault.CommandMissing},
		{name: "a whole command line", command: "tool -y", path: a, want: "belong in args", cause: fault.CommandMissing},
		{name: "no such file", command: "./absent", dir: root, want: "does not exist", cause: fault.CommandMissing},
		{name: "not executable", command: "./notes", dir: root, want: "not an executable", cause: fault.CommandMissing},
		{name: "a folder", command: a, want: "not an executable", cause: fault.CommandMissing},
		{name: "no such cwd", command: inA, dir: "~/absent", want: filepath.Join(root, "absent"), cause: fault.CwdMissing},
		{name: "cwd is a file", command: inA, dir: inA, want: "not a folder", cause: fault.CwdMissing},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := Resolve(c.command, c.dir, map[string]string{"PATH": c.path})
			if c.cause == "" {
				if err != nil || filepath.Clean(got.Path) != c.want || !slices.Contains(got.Env, "PATH="+c.wantPath) {
					t.Errorf("%+v, %v", got, err)
				}
			} else if f := fault.From(err, "", ""); f.Class != fault.Fatal || f.Cause != c.cause || !strings.Contains(f.Error(), c.want) {
				t.Errorf("%s, %s: %v", f.Class, f.Cause, err)
			}
		})
	}
}
