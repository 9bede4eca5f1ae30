# Real Kubernetes on one machine. These targets need root. docs/development.md lists their settings.

.PHONY: cluster e2e e2e-crio test-kubeadm conformance conformance-policy conformance-cluster-policy

cluster: ## Start three real nodes with Podway, and open a shell with kubectl
	@scripts/lab go run ./test/cluster $(RUN)

e2e: ## Run the scenarios on real kubelets, containerd and kube-proxy
	PODWAY_LAB_TOOLS=traefik PODWAY_LAB_IMAGES=podway-next scripts/lab \
		go test -tags e2e -count 1 -timeout 30m -skip '^TestKubeadm$$' $(TESTFLAGS) ./test/e2e

# PodReachesItself fails with kube-proxy: CRI-O's rule for a pod that dials its own hostPort never matches.
e2e-crio: ## Run the scenarios, and the moves from flannel and Calico, on CRI-O
	@test -d "$$PODWAY_LAB_CRIO" -a -d "$$PODWAY_LAB_CALICO" \
		-a -x "$$PODWAY_LAB_FLANNELD" -a -x "$$PODWAY_LAB_FLANNEL_PLUGIN" || \
		{ echo "set PODWAY_LAB_CRIO, and name Calico's and flannel's programs; see docs/development.md" >&2; exit 1; }
	PODWAY_LAB_TOOLS='traefik ipset iptables-legacy' PODWAY_LAB_IMAGES=podway-next scripts/lab \
		go test -tags e2e -count 1 -timeout 60m -v -run '^TestCRIO|^TestManifest/dual' \
		-skip '^TestManifest/dual/tables/PodReachesItself' ./test/e2e $(TESTFLAGS)

test-kubeadm: ## Run the commands of docs/install.md on a cluster that kubeadm made
	PODWAY_LAB_TOOLS=kubeadm PODWAY_LAB_IMAGES='podway-next kubeadm' scripts/lab \
		go test -tags e2e -count 1 -timeout 30m -v -run '^TestKubeadm$$' $(TESTFLAGS) ./test/e2e

UPSTREAM := PODWAY_LAB_TOOLS='ginkgo e2e.test' PODWAY_LAB_IMAGES=upstream scripts/lab go run ./test/cluster test/conformance/run

conformance: ## Run Kubernetes' own [sig-network] Conformance specs
	$(UPSTREAM) network

conformance-policy: ## Run Kubernetes' own NetworkPolicy specs
	$(UPSTREAM) policy

conformance-cluster-policy: ## Run upstream's suite for ClusterNetworkPolicy
	PODWAY_LAB_TOOLS=policy-api.test PODWAY_LAB_IMAGES=policy-api scripts/lab \
		go run ./test/cluster test/conformance/cluster-policy
