package osv

import (
	"regexp"
	"slices"
	"strings"
)

// The registries, as OSV names them.
const (
	npm  = "npm"
	pypi = "PyPI"
)

// Package is what a launcher would fetch. Version is empty unless it is exact.
type Package struct{ Ecosystem, Name, Version string }

// IsNamed reports whether the registry takes name for this package.
func (p Package) IsNamed(name string) bool { return p.Name == normalName(p.Ecosystem, name) }

// A launcher's flags are listed so that a flag's value is never mistaken for the package.
type launcher struct {
	ecosystem string
	instead   []string // name the package, in place of the first argument
	besides   []string // name one more package
	valued    []string // take some other value
}

var (
	npx = launcher{
		ecosystem: npm,
		instead:   []string{"-p", "--package"},
		valued: strings.Fields(`
			-c --call -w --workspace -C --prefix --registry --cache --userconfig --globalconfig --loglevel --logs-dir
			--node-options --script-shell --shell --tag --before --min-release-age --scope --otp --omit --include
			--proxy --https-proxy --noproxy --ca --cafile --cert --key --fetch-retries --fetch-timeout --maxsockets
			--install-strategy --user-agent --cpu --os --libc`),
	}
	uvx = launcher{
		ecosystem: pypi,
		instead:   []string{"--from"},
		besides:   []string{"-w", "--with"},
		valued: strings.Fields(`
			-p --python -i --index --index-url --default-index --extra-index-url -f --find-links -c --constraints
			--constraint --overrides --override -b --build-constraints --build-constraint --with-editable
			--with-requirements --env-file --directory --project --cache-dir --config-file --color --prerelease
			--resolution --fork-strategy --exclude-newer --exclude-newer-package --index-strategy --link-mode
			--python-preference --python-platform --refresh-package -P --upgrade-package --reinstall-package
			--no-build-package --no-binary-package --no-build-isolation-package -C --config-setting --config-settings
			--config-settings-package --keyring-provider --allow-insecure-host --trusted-host --torch-backend`),
	}
	pipxRun = launcher{
		ecosystem: pypi,
		instead:   []string{"--spec"},
		besides:   []string{"--with"},
		valued:    []string{"--python", "-i", "--index-url", "--pip-args", "--backend"},
	}
)

// Packages returns the registry packages that npx, uvx or pipx would run. Paths and URLs are left out.
func Packages(command string, args []string) []Package {
	switch programName(command) {
	case "npx":
		return npx.packages(args)
	case "uvx":
		return uvx.packages(args)
	case "pipx":
		if run := slices.Index(args, "run"); run >= 0 {
			return pipxRun.packages(args[run+1:])
		}
	case "cmd":
		if line := afterSlashC(args); len(line) > 1 {
			return Packages(line[0], line[1:])
		}
	}
	return nil
}

// programName reads the paths of every system, since a config may have been written on another.
func programName(command string) string {
	file := strings.ToLower(command[strings.LastIndexAny(command, `/\`)+1:])
	return strings.TrimSuffix(strings.TrimSuffix(file, ".exe"), ".cmd")
}

// afterSlashC returns the words of the command that cmd.exe is given.
func afterSlashC(args []string) []string {
	slashC := slices.IndexFunc(args, func(arg string) bool { return strings.EqualFold(arg, "/c") })
	line := args[slashC+1:]
	if len(line) == 1 {
		return strings.Fields(line[0])
	}
	return line
}

func (l launcher) packages(args []string) []Package {
	var packages []Package
	for _, spec := range l.specs(args) {
		if p, ok := parseSpec(l.ecosystem, strings.TrimSpace(spec)); ok {
			packages = append(packages, p)
		}
	}
	return packages
}

// specs returns the packages as they are written, with their versions.
func (l launcher) specs(args []string) []string {
	var specs []string
	namedByFlag := false
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		flag, value, isInline := strings.Cut(args[0], "=")
		args = args[1:]
		namesPackage := slices.Contains(l.instead, flag) || slices.Contains(l.besides, flag)
		takesValue := namesPackage || slices.Contains(l.valued, flag) || strings.HasSuffix(flag, ":registry")
		if takesValue && !isInline && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		if namesPackage {
			specs = append(specs, requirement.FindAllString(value, -1)...)
		}
		namedByFlag = namedByFlag || slices.Contains(l.instead, flag)
	}
	if len(args) > 0 && !namedByFlag {
		specs = append(specs, args[0])
	}
	return specs
}

// In each pattern, the first group is the name, and the second is the version if that is exact.
var specPatterns = map[string]*regexp.Regexp{
	npm: regexp.MustCompile(`^(?:[@\w./-]+@npm:)?((?:@[\w.-]+/)?\w[\w.-]*)` +
		`(?:@(?:=?v?(\d+\.\d+\.\d+[\w.+-]*)|[^/:]*))?$`),
	pypi: regexp.MustCompile(`^(\w[\w.-]*)(?:\[[^\]]*\])?\s*` +
		`(?:\(?\s*(?:===?|@)\s*v?(\d[\w.+!-]*)\s*\)?\s*(?:;[^/:]*)?|[<>=!~@;(][^/:]*)?$`),
}

var (
	// Commas part the requirements of a list, except among one's extras.
	requirement    = regexp.MustCompile(`(?:\[[^\]]*\]|[^,])+`)
	localArchive   = regexp.MustCompile(`\.(?:tgz|tar|tar\.gz|whl)$`)
	pypiSeparators = regexp.MustCompile(`[-_.]+`)
)

func parseSpec(ecosystem, spec string) (Package, bool) {
	parts := specPatterns[ecosystem].FindStringSubmatch(spec)
	if parts == nil || localArchive.MatchString(spec) {
		return Package{}, false
	}
	return Package{Ecosystem: ecosystem, Name: normalName(ecosystem, parts[1]), Version: parts[2]}, true
}

// normalName returns the spelling that OSV records. On PyPI, many install the same package.
func normalName(ecosystem, name string) string {
	if ecosystem == pypi {
		return pypiSeparators.ReplaceAllString(strings.ToLower(name), "-")
	}
	return name
}
