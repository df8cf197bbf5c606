# Only Go is needed for test, lint and dist. CONTRIBUTING.md says what the others need.
TOOLS := $(CURDIR)/.tools
GOLANGCI := $(TOOLS)/golangci-lint-v2.15.0/golangci-lint
MODULES := . bench debugpage/browsertest examples/agent examples/service
TAGS := interop,chaos,spin
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZTIME ?= 2m
# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

RELEASED := internal/testing/treetest/testdata/released

# Programs from conda-forge, each in a folder that is named for its version.
FROM_CONDA := mcp-1.9.1 fastmcp-3.1.0-mcp-1.28.1 nginx-1.30.0
PINS_mcp-1.9.1 := python=3.12 mcp=1.9.1 pydantic=2.11
PINS_fastmcp-3.1.0-mcp-1.28.1 := python=3.12 fastmcp=3.1.0 mcp=1.28.1 pydantic=2.14
PINS_nginx-1.30.0 := nginx=1.30.0
NPM_FLAGS := --no-audit --no-fund --ignore-scripts --loglevel error
INTEROP_TEST := go test $(RACE) -count=1 -timeout 30m -tags interop ./interop/

WINEPREFIX := $(TOOLS)/wine
WINE_RANDOM := $(WINEPREFIX)/drive_c/windows/system32/bcryptprimitives.dll
WINE_OVERLAY := $(WINEPREFIX)/overlay.json
WINE_ENV := WINEPREFIX=$(WINEPREFIX) WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8
WINE_TEST := $(WINE_ENV) GOOS=windows GOARCH=amd64 CGO_ENABLED=0 go test -exec wine -overlay $(WINE_OVERLAY) -count=1
WINE_PACKAGES := ./internal/child/... ./internal/dial ./internal/base/statefile ./internal/oauth \
	./internal/catalog ./internal/catalog/listing ./internal/catalog/pins ./config ./render ./control ./internal/control/...
WINE_E2E := $(addprefix e2e/,stdio*_test.go child_test.go tools_test.go pins_test.go login_test.go)
tests_in = sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/^\1$$/p' $(1) | paste -sd '|'

.PHONY: test lint vet generate release-examples node22 interop agents-alone spec browser service chaos spin wine $(WINE_OVERLAY) soak fuzz bench cross dist

# The agent goes first, which fetches the modules with which treetest compiles the released one.
test:
	cd examples/agent && go test $(RACE) ./...
	go test $(RACE) -timeout 20m ./...

vet:
	for m in $(MODULES); do (cd $$m && go build -o /dev/null ./... && go vet -tags $(TAGS) ./... && go mod tidy -diff) || exit 1; done

lint: $(GOLANGCI)
	for m in $(MODULES); do (cd $$m && $(GOLANGCI) run --build-tags $(TAGS) ./...) || exit 1; done

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

generate:
	go run ./tools/gen-diagram

# The Go files get another suffix, so that no tool that rewrites the tree's code rewrites them too.
release-examples:
	git rev-parse --verify --quiet '$(RELEASE)^{commit}' || { echo "usage: make $@ RELEASE=<tag or commit>"; exit 1; }
	rm -rf $(RELEASED) && mkdir -p $(addprefix $(RELEASED)/$(RELEASE)/,docs examples/agent)
	for f in $$(git grep -lE '^```(go|yaml|json)$$' $(RELEASE) -- README.md ':(glob)docs/**/*.md' | cut -d: -f2); do \
		git show $(RELEASE):$$f | sed -nE '/^```(go|yaml|json)$$/,/^```$$/p' >$(RELEASED)/$(RELEASE)/$$(echo $$f | sed 's,/,-,2'); done
	for f in $$(git ls-tree --name-only $(RELEASE) examples/agent/ | grep '\.go$$' | grep -v _test); do \
		git show $(RELEASE):$$f >$(RELEASED)/$(RELEASE)/$$f.txt; done

node22:
	@node -e 'process.exit(+(parseInt(process.versions.node) < 22))' || { echo "this needs Node 22 or later"; exit 1; }

interop/node_modules: interop/package-lock.json
	cd interop && npm ci $(NPM_FLAGS) && touch node_modules

# The lock file lacks some of opencode's builds for other systems, which npm ci would refuse; npm install follows it too.
# The two install scripts put the build for this system in place. No other package's is run.
interop/agents/node_modules/installed: interop/agents/package-lock.json
	cd interop/agents && npm install --no-save $(NPM_FLAGS) && \
		node node_modules/@anthropic-ai/claude-code/install.cjs && node node_modules/opencode-ai/postinstall.mjs
	touch $@

$(TOOLS)/%/installed:
	rm -rf $(@D) && micromamba create -y -q -p $(@D) -c conda-forge $(PINS_$*) && touch $@

interop: node22 interop/node_modules interop/agents/node_modules/installed $(FROM_CONDA:%=$(TOOLS)/%/installed)
	$(INTEROP_TEST) -skip TestAgentsWithoutTheGateway
	go test -count=1 -tags interop -run SchemaAllows ./gateway/

# What the agents do without mcpkeep, which changes only with their versions.
agents-alone: node22 interop/node_modules interop/agents/node_modules/installed
	$(INTEROP_TEST) -run TestAgentsWithoutTheGateway

spec: node22 interop/node_modules
	go build -o $(TOOLS)/specclient ./interop/specclient
	cd interop && node_modules/.bin/conformance client --command $(TOOLS)/specclient --suite all --expected-failures baseline.yml
	go build -o $(TOOLS)/ ./cmd/mcpkeep github.com/modelcontextprotocol/go-sdk/conformance/everything-server
	cd interop && ./spec-gateway.sh $(TOOLS)/mcpkeep $(TOOLS)/everything-server

browser:
	cd debugpage/browsertest && go test -count=1 .

service: interop/node_modules
	cd examples/service && go test $(RACE) -count=1 .

chaos:
	go test $(RACE) -count=1 -tags chaos -run TestChaos -v -timeout 15m ./e2e

spin:
	go test -count=1 -tags spin -v -run 'Spin|Whole' ./states/systems -whole

# wine runs the Windows build's tests of processes, stdio and stored files.
wine: $(WINE_RANDOM) $(WINE_OVERLAY)
	$(WINE_TEST) $(WINE_PACKAGES)
	$(WINE_TEST) -run "$$($(call tests_in,$(WINE_E2E)))" ./e2e

# Wine 8 lacks the DLL that Go takes random numbers from, so this one forwards to an older function.
$(WINE_RANDOM):
	mkdir -p $(WINEPREFIX) && $(WINE_ENV) wineboot --init
	cd $(WINEPREFIX) && printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n' >random.def && \
		x86_64-w64-mingw32-as -o empty.o /dev/null && x86_64-w64-mingw32-ld --shared -e 0 -o $@ empty.o random.def

# Nor can it delete a file in the way that os.RemoveAll tries first, so the tests are built to use Go's fallback.
$(WINE_OVERLAY): $(WINE_RANDOM)
	printf 'package windows\n\nfunc init() { TestDeleteatFallback = true }\n' >$(@D)/fallback.go
	printf '{"Replace": {"%s/src/internal/syscall/windows/wine.go": "%s"}}' "$$(go env GOROOT)" $(@D)/fallback.go >$@

soak:
	GOGC=800 go test -count=1 -run TestSimulation -v -timeout 2h ./conformance -seeds 10000 -idle 150m

fuzz:
	for p in $$(go list ./...); do for f in $$(go test -list '^Fuzz' $$p | grep '^Fuzz'); do \
		go test -run '^$$' -fuzz "^$$f$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $$p || exit 1; done; done

bench: interop/node_modules
	cd bench && go run .
	go test ./toolsearch -run '^$$' -bench .
	go test ./fsm/check -run '^$$' -bench Explore
	go test ./e2e -run '^$$' -bench MemoryOfUsers -benchtime 1x

cross:
	for p in $(PLATFORMS); do GOOS=$${p%/*} GOARCH=$${p#*/} go vet ./... || exit 1; done

dist:
	for p in $(PLATFORMS); do os=$${p%/*} arch=$${p#*/}; CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch \
		go build -trimpath -ldflags '-s -w' -o dist/$$os-$$arch/ ./cmd/mcpkeep || exit 1; done
