# Each file in make/ holds the targets of one concern. "make help" lists them.
SHELL := bash
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X github.com/podway/podway/internal/version.release=$(VERSION)
MAINS := ./plugins/podway ./plugins/podway-ipam ./daemon/podwayd ./daemon/podwayctl

.PHONY: build demo clean help

build: ## Build the four static binaries into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ $(MAINS)

demo: build ## Run a three-node pod network in throw-away namespaces
	bin/podwayctl demo

clean: ## Remove what the build wrote
	rm -rf bin dist

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 22

include $(wildcard make/*.mk)
