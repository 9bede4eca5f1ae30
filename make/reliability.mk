# Long runs that measure the daemon. CI has a short chaos run, as part of "make test".

.PHONY: soak bench-scale bench-calico-scale bench-repair

SEED ?= 1

soak: test-tools ## Run 10,000 random operations and faults, and watch for leaks (SEED=n)
	go test -count=1 -v -timeout 2h ./test/chaos -operations 10000 -seed $(SEED)

bench-scale: test-tools ## Measure one daemon against 500 and 5,000 Nodes
	go test -count=1 -v -timeout 30m -tags bench -run '^TestScale' ./test/scale

bench-calico-scale: test-tools ## Measure the controller and the plan in Calico clusters of 100 and 1,000 Nodes
	go test -count=1 -v -timeout 30m -tags bench -run '^TestCalicoScale' ./test/scale

bench-repair: test-tools ## Measure how soon damage is undone, and how soon routes follow nodes and the LAN
	go test -count=1 -v -timeout 30m -tags bench -run '^TestTimes' ./test/network
