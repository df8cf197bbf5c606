package osv

import (
	"regexp"
	"strings"
	"testing"
)

// A ␣ is a space within one argument.
var commandLines = map[string]string{
	"npx -y @modelcontextprotocol/server-filesystem /srv":      "npm @modelcontextprotocol/server-filesystem",
	"/usr/bin/npx --yes @playwright/mcp@latest --port 1":       "npm @playwright/mcp",
	"npx mcp-remote@0.1.2-beta.1 https://example.invalid":      "npm mcp-remote 0.1.2-beta.1",
	"npx pkg@^1.2.3 -p other":                                  "npm pkg",
	"npx --registry https://example.invalid --cache c -- pkg":  "npm pkg",
	"npx --cafile ca.pem --@a:registry r --loglevel=error pkg": "npm pkg",
	"npx -p one@1.0.0 --package=two bin":                       "npm one 1.0.0, npm two",
	"npx alias@npm:real@2.0.0":                                 "npm real 2.0.0",
	`C:\Program␣Files\nodejs\NPX.CMD -y pkg`:                   "npm pkg",
	"cmd /c npx -y pkg":                                        "npm pkg",
	"cmd.exe /d /s /C npx␣-y␣pkg":                              "npm pkg",
	"uvx mcp-server-git --repository .":                        "PyPI mcp-server-git",
	"uvx -p 3.12 --keyring-provider disabled mcp-server@0.6.2": "PyPI mcp-server 0.6.2",
	"uvx awslabs.Core_MCP@latest":                              "PyPI awslabs-core-mcp",
	"uvx --from pkg[cli,http]==1.0 bin":                        "PyPI pkg 1.0",
	"uvx --from=pkg>=1,<2 bin":                                 "PyPI pkg",
	"uvx --with a,␣b[x,y] -w c;python_version>'3' pkg":         "PyPI a, PyPI b, PyPI c, PyPI pkg",
	"pipx run --python python3 pkg==1.*":                       "PyPI pkg",
	"pipx --quiet run --spec pkg==2.0 bin":                     "PyPI pkg 2.0",
	"npx pkg@=1.2.3":                                           "npm pkg 1.2.3",
	"uvx --from pkg===1.0 bin":                                 "PyPI pkg 1.0",
	"uvx --from pkg␣(==1.0) bin":                               "PyPI pkg 1.0",
	"uvx --from pkg==1.0;python_version>'3' bin":               "PyPI pkg 1.0",

	// Nothing private is told to a third party.
	"npx ./server":               "",
	"npx server.tgz":             "",
	"npx github:owner/repo":      "",
	"npx owner/repo":             "",
	"npx -c echo":                "",
	"npx -p":                     "",
	"uvx --from . bin":           "",
	"uvx private-1.0-any.whl":    "",
	"uvx --from git+https://h b": "",
	"pipx list":                  "",
	"node server.js":             "",
	"cmd /c":                     "",
}

func packagesOf(line string) []Package {
	words := strings.Split(line, " ")
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "␣", " ")
	}
	return Packages(words[0], words[1:])
}

func TestPackages(t *testing.T) {
	for line, want := range commandLines {
		var found []string
		for _, p := range packagesOf(line) {
			found = append(found, strings.TrimSpace(p.Ecosystem+" "+p.Name+" "+p.Version))
		}
		if got := strings.Join(found, ", "); got != want {
			t.Errorf("%s: %q, want %q", line, got, want)
		}
	}
}

func FuzzPackages(f *testing.F) {
	for line := range commandLines {
		f.Add(line)
	}
	plain := regexp.MustCompile(`^(?:npm (?:@[\w.-]+/)?[\w.-]+|PyPI [a-z0-9-]+) (?:\d[\w.+!-]*)?$`)
	f.Fuzz(func(t *testing.T, line string) {
		for _, p := range packagesOf(line) {
			if !plain.MatchString(p.Ecosystem+" "+p.Name+" "+p.Version) || !strings.Contains(line, p.Version) {
				t.Errorf("%q is not a package of a registry", p)
			}
		}
	})
}
