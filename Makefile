# Only Go is needed for test, lint, api and dist. CONTRIBUTING.md says what the others need.
TOOLS := $(CURDIR)/.tools
GOLANGCI := $(TOOLS)/golangci-lint-v2.15.0/golangci-lint
APIDIFF := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
MODULE := github.com/mcpkeep/mcpkeep
MODULES := . bench examples/agent
TAGS := interop,browser,chaos
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZTIME ?= 2m
# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: test lint vet generate interop spec browser chaos soak fuzz bench api api-record cross dist

test:
	go test $(RACE) -timeout 20m ./...
	cd examples/agent && go test $(RACE) ./...

vet:
	for m in $(MODULES); do (cd $$m && go build -o /dev/null ./... && go vet -tags $(TAGS) ./... && go mod tidy -diff) || exit 1; done

lint: $(GOLANGCI)
	for m in $(MODULES); do (cd $$m && $(GOLANGCI) run --build-tags $(TAGS) ./...) || exit 1; done

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

generate:
	go run ./tools/gen-diagram

interop/node_modules: interop/package-lock.json
	cd interop && npm ci --no-audit --no-fund --ignore-scripts --loglevel error && touch node_modules

interop: interop/node_modules
	go test $(RACE) -count=1 -tags interop ./interop/

spec: interop/node_modules
	@node -e 'process.exit(+(parseInt(process.versions.node) < 22))' || { echo "make spec needs Node 22 or later"; exit 1; }
	go build -o $(TOOLS)/specclient ./interop/specclient
	cd interop && node_modules/.bin/conformance client --command $(TOOLS)/specclient --suite all --expected-failures baseline.yml

browser:
	go test -count=1 -tags browser ./debugpage/

chaos:
	go test $(RACE) -count=1 -tags chaos -run TestChaos -v -timeout 15m ./e2e

soak:
	GOGC=800 go test -count=1 -run TestSimulation -v -timeout 2h ./conformance -seeds 10000 -idle 150m

fuzz:
	for p in $$(go list ./...); do for f in $$(go test -list '^Fuzz' $$p | grep '^Fuzz'); do \
		go test -run '^$$' -fuzz "^$$f$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $$p || exit 1; done; done

bench:
	cd bench && go run .

# api fails on any change that could break a program written against api/released.export.
api:
	@changes=$$(go run $(APIDIFF) -m -incompatible api/released.export $(MODULE)) && printf '%s' "$$changes" | awk -f api/breaks.awk

api-record:
	GOFLAGS=-trimpath go run $(APIDIFF) -m -w api/released.export $(MODULE)

cross:
	for p in $(PLATFORMS); do GOOS=$${p%/*} GOARCH=$${p#*/} go vet ./... || exit 1; done

dist:
	for p in $(PLATFORMS); do os=$${p%/*} arch=$${p#*/}; CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch \
		go build -trimpath -ldflags '-s -w' -o dist/$$os-$$arch/ ./cmd/mcpkeep || exit 1; done
