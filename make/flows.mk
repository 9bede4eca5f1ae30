FLOWS_DIR := daemon/internal/feature/flows
# As for the fast path, the version of clang is fixed, and only the BTF of the debug information is kept.
compile_flows = clang=$$(scripts/tool clang-14) && strip=$$(scripts/tool llvm-strip-14) && \
	(cd $(FLOWS_DIR) && $$clang -target bpfel -mcpu=v3 -O2 -g -nostdinc -Wall -Werror -fdebug-compilation-dir=. \
		-c bpf/flows.c -o $(1)) && $$strip -g $(1)

.PHONY: bpf-flows lint-bpf-flows bench-flows

bpf: bpf-flows
bpf-flows:
	@$(call compile_flows,$(CURDIR)/$(FLOWS_DIR)/flows.o)

lint-bpf: lint-bpf-flows
lint-bpf-flows:
	@fresh=$$(mktemp) && trap 'rm -f $$fresh' EXIT && $(call compile_flows,$$fresh) && \
	{ cmp -s $$fresh $(FLOWS_DIR)/flows.o || { echo 'flows.o is stale: run "make bpf"'; exit 1; }; }

bench-flows: ## Measure what recording flows costs, and how long a query takes
	go test -tags bench -count 1 -timeout 10m -v -run TestFlowCost ./test/bench
