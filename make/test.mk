# Tests and static checks. Both install the programs that they need.

# The programs that "go test ./..." runs. Tests have no network, so these are installed first.
TEST_TOOLS += etcd kube-apiserver kube-proxy kubectl helm nft iptables conntrack ip tc promtool
# Build tags keep the slow suites out of "go test ./...". Static checks cover them all.
ALL_TAGS := e2e,bench,vm

.PHONY: test test-tools lint lint-go lint-scripts

test-tools:
	@scripts/tool $(TEST_TOOLS) >/dev/null
	go mod download
	go -C tools/image mod download

test: test-tools ## Run the unit, property and namespace tests
	go test -timeout 20m $(TESTFLAGS) ./...
	go -C tools/image test $(TESTFLAGS) ./...

lint: lint-go lint-scripts ## Run every static check

lint-go:
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet -tags $(ALL_TAGS) ./...
	go -C tools/image vet -tags $(ALL_TAGS) ./...
	@tool=$$(scripts/tool golangci-lint) && set -x && $$tool run ./... && cd tools/image && $$tool run ./...

lint-scripts:
	@tool=$$(scripts/tool shellcheck) && git grep -lzE '^#!.*\b(ba)?sh$$' -- ':!*.go' ':!*.md' | xargs -0 -t $$tool
	@tool=$$(scripts/tool actionlint) && set -x && $$tool .github/workflows/*.yaml
