version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilnil
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # Only ever deferred on what was read, or on scratch folders.
        - (*os.File).Close
        - (io.Closer).Close
        - os.RemoveAll
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Protocol 2026-07-28 deprecates sampling, logging and roots, but servers of both eras still use them.
      - linters: [staticcheck]
        text: "SA1019: .*the (sampling|logging|roots) feature is deprecated"
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/mcpkeep/mcpkeep
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
