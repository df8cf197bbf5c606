package osv

import (
	"regexp"
	"slices"
	"strings"
)

// Package is what a launcher would fetch. Version is empty unless it is exact.
type Package struct{ Ecosystem, Name, Version string }

// A launcher's flags are listed so that a flag's value is never mistaken for the package.
type launcher struct {
	ecosystem string
	// instead names the package in place of the first argument; besides names one more.
	instead, besides, valued string
}

func launcherFor(command string, args []string) (launcher, []string, bool) {
	name := strings.ToLower(command[strings.LastIndexAny(command, `/\`)+1:])
	switch name = strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd"); {
	case name == "cmd" && len(args) > 1 && strings.EqualFold(args[0], "/c"):
		return launcherFor(args[1], args[2:])
	case name == "npx":
		return launcher{"npm", "-p --package", "",
			"-c --call -w --workspace --registry --cache --prefix --userconfig --loglevel --node-options --script-shell --shell --tag"}, args, true
	case name == "uvx":
		return launcher{"PyPI", "--from", "-w --with",
			"-p --python -i --index --index-url --default-index --extra-index-url -f --find-links -c --constraints --overrides " +
				"--with-editable --with-requirements --env-file --directory --project --cache-dir --config-file --color --prerelease " +
				"--resolution --exclude-newer --index-strategy --link-mode --python-preference --refresh-package -P --upgrade-package"}, args, true
	case name == "pipx" && slices.Contains(args, "run"):
		return launcher{"PyPI", "--spec", "--with", "--python -i --index-url --pip-args"}, args[slices.Index(args, "run")+1:], true
	}
	return launcher{}, nil, false
}

// Packages returns the registry packages that npx, uvx or pipx would run. Paths and URLs are left out.
func Packages(command string, args []string) (packages []Package) {
	l, args, known := launcherFor(command, args)
	if !known {
		return nil
	}
	in := func(flags, flag string) bool { return slices.Contains(strings.Fields(flags), flag) }
	var specs []string
	named := false
	for i := 0; i < len(args); i++ {
		flag, value, inline := strings.Cut(args[i], "=")
		if !strings.HasPrefix(flag, "-") {
			if !named {
				specs = append(specs, args[i])
			}
			break
		}
		isPackage := in(l.instead, flag) || in(l.besides, flag)
		if !inline && (isPackage || in(l.valued, flag)) && i+1 < len(args) {
			i++
			value = args[i]
		}
		if isPackage {
			specs, named = append(specs, strings.Split(value, ",")...), named || in(l.instead, flag)
		}
	}
	for _, spec := range specs {
		if p, ok := parseSpec(l.ecosystem, spec); ok {
			packages = append(packages, p)
		}
	}
	return packages
}

var (
	npmSpec  = regexp.MustCompile(`^(?:[@\w./-]+@npm:)?((?:@[\w.-]+/)?\w[\w.-]*)(?:@(?:v?(\d+\.\d+\.\d+[\w.+-]*)|[^/:]*))?$`)
	pypiSpec = regexp.MustCompile(`^(\w[\w.-]*)(?:\[[^\]]*\])?\s*(?:(?:==|@)\s*(\d[\w.+!-]*)|[<>=!~@][^/:]*)?$`)
)

func parseSpec(ecosystem, spec string) (Package, bool) {
	pattern := pypiSpec
	if ecosystem == "npm" {
		pattern = npmSpec
	}
	parts := pattern.FindStringSubmatch(spec)
	if parts == nil {
		return Package{}, false
	}
	return Package{ecosystem, parts[1], parts[2]}, true
}
