# LoadBalancer addresses and BGP.

TEST_TOOLS += ss

.PHONY: bench-failover

bench-failover: test-tools ## Measure how soon a LoadBalancer address moves, and what 2,000 of them cost at rest
	go test -count=1 -v -timeout 30m -tags bench -run '^TestTimes' ./test/balancer
