# The manifests, the image and the release archives.

CHART_VERSION := $(shell sed -n 's/^appVersion: //p' conf/chart/Chart.yaml)
# The default is the name in conf/podway.yaml.
IMAGE ?= podway:$(CHART_VERSION)
ARCHS ?= amd64 arm64
DIST ?= dist
# Where podwayctl runs besides the nodes.
CLIENTS ?= darwin/amd64 darwin/arm64 windows/amd64

.PHONY: manifests lint-chart lint-clients binaries clients image push dist test-release test-dockerfile

manifests: ## Render conf/podway.yaml and conf/uninstall.yaml from the chart
	scripts/manifest >conf/podway.yaml
	scripts/manifest --uninstall >conf/uninstall.yaml

lint: lint-chart
lint-chart:
	@tool=$$(scripts/tool helm) && set -x && $$tool lint --strict --quiet conf/chart
	scripts/manifest | diff -u conf/podway.yaml -
	scripts/manifest --uninstall | diff -u conf/uninstall.yaml -

# Windows lacks all that macOS lacks, so one build finds node-side code that has no build tag.
lint: lint-clients
lint-clients:
	GOOS=windows GOARCH=amd64 go build -o /dev/null ./daemon/podwayctl

clients: ## Build podwayctl for macOS and Windows into dist/clients
	for client in $(CLIENTS); do \
		GOOS=$${client%/*} GOARCH=$${client#*/} \
			go build -ldflags '$(LDFLAGS)' -o $(DIST)/clients/$${client/\//-}/ ./daemon/podwayctl || exit; \
	done

binaries:
	for arch in $(ARCHS); do \
		GOOS=linux GOARCH=$$arch go build -ldflags '$(LDFLAGS)' -o $(DIST)/root/$$arch/usr/local/bin/ $(MAINS) || exit; \
		cp LICENSE $(DIST)/root/$$arch/; \
	done

image: binaries ## Write the OCI archive dist/podway-image.tar, named IMAGE, for ARCHS
	scripts/image build -name '$(IMAGE)' -o $(DIST)/podway-image.tar -entrypoint /usr/local/bin/podwayd \
		-label org.opencontainers.image.source=https://github.com/podway/podway \
		-label org.opencontainers.image.licenses=Apache-2.0 \
		-label 'org.opencontainers.image.version=$(VERSION)' \
		$(foreach arch,$(ARCHS),$(arch)=$(DIST)/root/$(arch))

push: image ## Push the image as IMAGE=REGISTRY/REPOSITORY:TAG
	scripts/image push $(DIST)/podway-image.tar '$(IMAGE)'

dist: image clients ## Write the release files and their checksums into dist/release
	scripts/dist $(DIST) '$(VERSION)' '$(IMAGE)' $(ARCHS)

test-release: ## Check a release as its users get it: unpacked, pushed, and by "go install"
	test/release/run
	go -C tools/image test -tags e2e -count 1 -run MakePush .

test-dockerfile: ## Build the Dockerfile with buildah, and run the demo from its image
	test/release/dockerfile
