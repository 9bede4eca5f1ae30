# Tests and static checks. Both install the programs that they need.

# The programs that "go test ./..." runs. Tests have no network, so these are installed first.
TEST_TOOLS += etcd kube-apiserver kube-proxy kubectl helm nft iptables ipset conntrack ip tc promtool
# Build tags keep the slow suites out of "go test ./...". Static checks cover them all.
ALL_TAGS := e2e,bench,vm

.PHONY: test test-race test-tools lint lint-go lint-scripts

test-tools:
	@scripts/tool $(TEST_TOOLS) >/dev/null
	go mod download
	go -C tools/image mod download

# The namespace tests build binaries that Go's test cache cannot see, and spend much of their time waiting.
test: test-tools ## Run the unit, property and namespace tests
	go test -count=1 -parallel 4 -timeout 20m $(TESTFLAGS) ./...
	go -C tools/image test -count=1 $(TESTFLAGS) ./...

# Between them these run every part of the daemon, from both sources of the cluster.
RACE_TESTS := TestUpgrade|TestMembership|TestDamageIsUndone|TestEncryptionOverAnIPv6|TestFabricThatDrops|TestBrokenEdit
# The policy compiler starts no goroutine, and its property tests take ten times as long under the detector.
RACE_PACKAGES = $(filter-out %/model/policy,$(shell go list ./daemon/...))

test-race: test-tools ## Run the daemon's unit tests, and podwayd in some namespace tests, with the race detector
	@scripts/tool gcc >/dev/null
	PODWAY_LAB_RACE=1 go test -count=1 -run '$(RACE_TESTS)' $(TESTFLAGS) ./test/upgrade ./test/network
	CGO_ENABLED=1 go test -race -count=1 $(TESTFLAGS) $(RACE_PACKAGES)

lint: lint-go lint-scripts ## Run every static check

lint-go:
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet -tags $(ALL_TAGS) ./...
	go -C tools/image vet -tags $(ALL_TAGS) ./...
	@tool=$$(scripts/tool golangci-lint) && set -x && $$tool run ./... && cd tools/image && $$tool run ./...

lint-scripts:
	@tool=$$(scripts/tool shellcheck) && git grep -lzE '^#!.*\b(ba)?sh$$' -- ':!*.go' ':!*.md' | xargs -0 -t $$tool
	@tool=$$(scripts/tool actionlint) && set -x && $$tool .github/workflows/*.yaml
