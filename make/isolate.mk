ISOLATE_DIR := daemon/internal/feature/isolate
# As for the fast path, the version of clang is fixed, and only the BTF of the debug information is kept.
compile_guard = clang=$$(scripts/tool clang-14) && strip=$$(scripts/tool llvm-strip-14) && \
	(cd $(ISOLATE_DIR) && $$clang -target bpfel -mcpu=v2 -O2 -g -nostdinc -Wall -Werror -fdebug-compilation-dir=. \
	-c bpf/guard.c -o $(1)) && $$strip -g $(1)

.PHONY: bpf-guard lint-bpf-guard

bpf: bpf-guard
bpf-guard:
	@$(call compile_guard,$(CURDIR)/$(ISOLATE_DIR)/guard.o)

lint-bpf: lint-bpf-guard
lint-bpf-guard:
	@fresh=$$(mktemp) && trap 'rm -f $$fresh' EXIT && $(call compile_guard,$$fresh) && \
	{ cmp -s $$fresh $(ISOLATE_DIR)/guard.o || { echo 'guard.o is stale: run "make bpf"'; exit 1; }; }
