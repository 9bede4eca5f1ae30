# The Service proxy on real nodes with no kube-proxy, and beside kube-proxy in a benchmark.

.PHONY: e2e-services conformance-services conformance-more-services bench-services

NO_KUBE_PROXY := PODWAY_LAB_PROXY=none PODWAY_LAB_VALUES=serviceProxy.enabled=true

e2e-services: ## Run the manifest's scenarios, and helm rollback, with Podway in place of kube-proxy
	$(NO_KUBE_PROXY) $(MAKE) e2e TESTFLAGS='-run "TestManifest|TestHelmRollback" $(TESTFLAGS)'

conformance-services: ## Run the Conformance specs with Podway in place of kube-proxy
	$(NO_KUBE_PROXY) $(MAKE) conformance

conformance-more-services: ## Run Kubernetes' other Services specs with Podway in place of kube-proxy
	$(NO_KUBE_PROXY) $(UPSTREAM) services

bench-services: ## Measure the Service proxy beside kube-proxy, and with very large Services
	go test -tags bench -count 1 -timeout 2h -v -run TestBenchmark ./test/services -args $(BENCHFLAGS)
