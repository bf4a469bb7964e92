# docs/design/testing.md explains the targets.

export CGO_ENABLED := 0
# With the same flags everywhere, each package is compiled once.
export GOFLAGS := $(GOFLAGS) -trimpath -buildvcs=false

COMMIT ?= $(shell git describe --always --dirty --abbrev=12 --exclude '*' 2>/dev/null)
# A binary accepts as its agent only one with the same BUILD_ID. Where no commit names the source, a checksum does.
SOURCE_SUM = $(shell find go.mod go.sum artifact cmd installer internal manifest registry repo schemas -type f | LC_ALL=C sort | tr '\n' '\0' | xargs -0 cat | cksum | awk '{print $$1}')
BUILD_ID = $(or $(filter-out %-dirty,$(COMMIT)),source-$(SOURCE_SUM))
BUILDINFO = kkbundle.dev/kkbundle/internal/buildinfo
LINK = -s -w -X $(BUILDINFO).commit=$(COMMIT) -X $(BUILDINFO).mark=[kkbundle-build=$(BUILD_ID)]
BUILD = go build -ldflags '$(LINK)'
# lint runs go vet. The other set of its checks that go test runs would analyse every dependency once more.
TEST = go test -vet=off
NATIVE = bin/kkbundle$(shell go env GOEXE)

# The scenarios run one at a time against the binary that `native` has just built.
E2E = KKBUNDLE_BIN='$(CURDIR)/$(NATIVE)' $(TEST) -tags e2e -count=1 -v

.PHONY: build native test race lint portable integration conformance lab e2e e2e-all demo bench dist clean

# kkbundle for this machine, and beside it the installers that it puts into bundles.
build: native
	GOOS=linux GOARCH=amd64 $(BUILD) -o bin/kkbundle-linux-amd64 ./cmd/kkbundle
	GOOS=linux GOARCH=arm64 $(BUILD) -o bin/kkbundle-linux-arm64 ./cmd/kkbundle

native:
	$(BUILD) -o $(NATIVE) ./cmd/kkbundle

# Needs no root and no network.
test:
	$(TEST) ./...

# The race detector needs a C compiler.
race:
	CGO_ENABLED=1 $(TEST) -race ./...

lint:
	go vet -tags integration,e2e ./...
	go build -tags manual -o /dev/null ./cmd/kkbundle
	go vet -C packaging ./...
	golangci-lint run --allow-serial-runners ./...

portable:
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=windows GOARCH=amd64 go build ./...

# The tests that need root or heavy binaries, without the others of their packages.
INTEGRATION = $(shell grep -rlE --include='*_test.go' '^//go:build .*integration' .)
integration:
	$(TEST) -tags integration -timeout 30m -run "^($$(sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/\1/p' $(INTEGRATION) | paste -sd '|'))$$" $(sort $(dir $(INTEGRATION)))

# The OCI distribution conformance suite is a module of its own, and stays out of go.mod.
CONFORMANCE = github.com/opencontainers/distribution-spec/conformance@v0.0.0-20260831232431-97274622c111
conformance:
	GOBIN='$(CURDIR)/bin/tools' go install $(CONFORMANCE)
	PATH='$(CURDIR)/bin/tools':"$$PATH" $(TEST) -tags integration -count=1 -v -run '^TestConformance' ./registry

# Installs the lab's Debian packages and fills its cache. Needs root, as do the targets below.
lab:
	go run ./e2e/lab/cmd/lab prepare

SHARDS = $(shell sed -n 's/^\([a-z0-9-]*\):.*/\1/p' e2e/shards.txt)
scenarios = $(shell sed -n 's/^$(1): *//p' e2e/shards.txt | tr ' ' '|')

.PHONY: $(SHARDS:%=e2e-%)
e2e: e2e-core

# A shard that overruns its time fails. RUN=TestField picks scenarios by name instead.
$(SHARDS:%=e2e-%): e2e-%: native lab
	$(E2E) -timeout 45m -run '^Test($(call scenarios,$*))$$' ./e2e

e2e-all: native lab
ifdef RUN
	$(E2E) -timeout 4h -run '$(RUN)' ./e2e
else
	$(MAKE) --keep-going --jobs=1 $(SHARDS:%=e2e-%)
endif

demo: native
	go run ./e2e/demo $(NATIVE)

# ROWS='build push' picks rows by name; docs/design/performance.md lists them.
bench: build
	go run ./e2e/bench -kkbundle $(NATIVE) $(ROWS)

# The downloads of a release; docs/design/releasing.md lists them.
DIST ?= dist
SYSTEMS ?= linux darwin windows
dist:
	go run -C packaging . -out '$(abspath $(DIST))' -systems '$(SYSTEMS)' -ldflags '$(LINK)'

clean:
	rm -rf bin dist
