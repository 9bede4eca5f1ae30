# The benchmark of extra ranges.

.PHONY: bench-ranges

bench-ranges: test-tools ## Compare ADD on a node with eight pod ranges and on one with a single range
	go test -count=1 -v -tags bench -run '^TestTimes' ./test/ranges
