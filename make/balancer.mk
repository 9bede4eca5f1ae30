# LoadBalancer addresses and BGP.

TEST_TOOLS += ss

.PHONY: bench-failover

bench-failover: test-tools ## Measure how soon a LoadBalancer address moves, on a LAN and by BGP
	go test -count=1 -v -tags bench -run '^TestTimes' ./test/balancer
