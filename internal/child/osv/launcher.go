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
	case name == "cmd":
		line := args[slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "/c") })+1:]
		if len(line) == 1 {
			line = strings.Fields(line[0])
		}
		if len(line) > 1 {
			return launcherFor(line[0], line[1:])
		}
	case name == "npx":
		return launcher{"npm", "-p --package", "",
			"-c --call -w --workspace -C --prefix --registry --cache --userconfig --globalconfig --loglevel --logs-dir --node-options " +
				"--script-shell --shell --tag --before --min-release-age --scope --otp --omit --include --proxy --https-proxy --noproxy " +
				"--ca --cafile --cert --key --fetch-retries --fetch-timeout --maxsockets --install-strategy --user-agent --cpu --os --libc"}, args, true
	case name == "uvx":
		return launcher{"PyPI", "--from", "-w --with",
			"-p --python -i --index --index-url --default-index --extra-index-url -f --find-links -c --constraints --constraint " +
				"--overrides --override -b --build-constraints --build-constraint --with-editable --with-requirements --env-file " +
				"--directory --project --cache-dir --config-file --color --prerelease --resolution --fork-strategy --exclude-newer " +
				"--exclude-newer-package --index-strategy --link-mode --python-preference --python-platform --refresh-package " +
				"-P --upgrade-package --reinstall-package --no-build-package --no-binary-package --no-build-isolation-package " +
				"-C --config-setting --config-settings --config-settings-package --keyring-provider --allow-insecure-host " +
				"--trusted-host --torch-backend"}, args, true
	case name == "pipx" && slices.Contains(args, "run"):
		return launcher{"PyPI", "--spec", "--with", "--python -i --index-url --pip-args --backend"}, args[slices.Index(args, "run")+1:], true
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
		if !inline && (isPackage || in(l.valued, flag) || strings.HasSuffix(flag, ":registry")) && i+1 < len(args) {
			i++
			value = args[i]
		}
		if isPackage {
			specs, named = append(specs, requirement.FindAllString(value, -1)...), named || in(l.instead, flag)
		}
	}
	for _, spec := range specs {
		if p, ok := parseSpec(l.ecosystem, strings.TrimSpace(spec)); ok {
			packages = append(packages, p)
		}
	}
	return packages
}

var (
	npmSpec  = regexp.MustCompile(`^(?:[@\w./-]+@npm:)?((?:@[\w.-]+/)?\w[\w.-]*)(?:@(?:v?(\d+\.\d+\.\d+[\w.+-]*)|[^/:]*))?$`)
	pypiSpec = regexp.MustCompile(`^(\w[\w.-]*)(?:\[[^\]]*\])?\s*(?:(?:==|@)\s*(\d[\w.+!-]*)|[<>=!~@;(][^/:]*)?$`)
	// Commas part the requirements of a list, except among one's extras.
	requirement    = regexp.MustCompile(`(?:\[[^\]]*\]|[^,])+`)
	localArchive   = regexp.MustCompile(`\.(?:tgz|tar|tar\.gz|whl)$`)
	pypiSeparators = regexp.MustCompile(`[-_.]+`)
)

func parseSpec(ecosystem, spec string) (Package, bool) {
	pattern := pypiSpec
	if ecosystem == "npm" {
		pattern = npmSpec
	}
	parts := pattern.FindStringSubmatch(spec)
	if parts == nil || localArchive.MatchString(spec) {
		return Package{}, false
	}
	if ecosystem == "PyPI" { // every spelling installs the same package, and OSV records this one
		parts[1] = pypiSeparators.ReplaceAllString(strings.ToLower(parts[1]), "-")
	}
	return Package{ecosystem, parts[1], parts[2]}, true
}
