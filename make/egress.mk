# Egress addresses.

.PHONY: bench-egress

bench-egress: test-tools ## Measure how soon an egress address moves, and what the feature costs
	go test -count=1 -v -timeout 15m -tags bench -run '^TestTimes' ./test/egress
