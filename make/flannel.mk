# The benchmark of taking over from flannel, Canal and Calico.

.PHONY: bench-takeover e2e-calico

bench-takeover: test-tools ## Check that no connection is silent for over a second while nodes move and return
	go test -tags bench -count=1 -v ./test/flannel -args -silence-limit 1s

e2e-calico: ## Run podwayctl migrate against Calico's and Canal's own programs, on real kubelets
	@test -d "$$PODWAY_LAB_CALICO" -a -x "$$PODWAY_LAB_FLANNELD" || \
		{ echo "set PODWAY_LAB_CALICO and PODWAY_LAB_FLANNELD; see docs/development.md" >&2; exit 1; }
	PODWAY_LAB_TOOLS='ipset iptables-legacy' scripts/lab \
		go test -tags e2e -count 1 -timeout 60m -v -run '^TestCalico' ./test/e2e $(TESTFLAGS)
