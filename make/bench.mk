# The fast path's object, and the benchmarks.

BPF_DIR := daemon/internal/feature/fastpath
# Another version of clang gives other instructions, so the version is fixed.
# -g yields the BTF that the loader needs; the DWARF is stripped.
compile_bpf = clang=$$(scripts/tool clang-14) && strip=$$(scripts/tool llvm-strip-14) && \
	(cd $(BPF_DIR) && $$clang -target bpfel -mcpu=v3 -O2 -g -nostdinc -Wall -Werror -fdebug-compilation-dir=. \
	-c bpf/fastpath.c -o $(1)) && $$strip -g $(1)

.PHONY: bpf lint-bpf bench bench-cluster-file

bpf: ## Compile the fast path's C source into its committed object
	@$(call compile_bpf,$(CURDIR)/$(BPF_DIR)/fastpath.o)

lint: lint-bpf

lint-bpf:
	@fresh=$$(mktemp) && trap 'rm -f $$fresh' EXIT && $(call compile_bpf,$$fresh) && \
	{ cmp $$fresh $(BPF_DIR)/fastpath.o || { echo "$(BPF_DIR)/fastpath.o does not match its source: run make bpf"; exit 1; }; }

bench: ## Compare pod start and the packet path with other set-ups; BENCH=regexp picks measures
	go test -tags bench -count 1 -timeout 20m -v -run TestBenchmark ./test/bench -args -measures '$(value BENCH)' $(BENCHFLAGS)

bench-cluster-file: ## Measure what a large cluster file, and a wrong one, cost the daemon
	go test -tags bench -count 1 -v -run TestClusterFile ./test/bench
