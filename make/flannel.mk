# The benchmark of taking over from flannel, Canal and Calico.

.PHONY: bench-takeover

bench-takeover: test-tools ## Check that no connection is silent for over a second while nodes move and return
	go test -tags bench -count=1 -v ./test/flannel -args -silence-limit 1s
