# The benchmark of taking over from flannel.

.PHONY: bench-takeover

bench-takeover: test-tools ## Check that no connection is silent for over a second while nodes leave flannel and return
	go test -count=1 -v ./test/flannel -args -silence-limit 1s
