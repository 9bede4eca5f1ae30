# The manifests, the image and the release archives.

.PHONY: manifests lint-chart

manifests: ## Render conf/podway.yaml and conf/uninstall.yaml from the chart
	scripts/manifest >conf/podway.yaml
	scripts/manifest --set uninstall=true --show-only templates/daemonset.yaml >conf/uninstall.yaml

lint: lint-chart
lint-chart:
	@tool=$$(scripts/tool helm) && set -x && $$tool lint --strict --quiet conf/chart
	scripts/manifest | diff -u conf/podway.yaml -
	scripts/manifest --set uninstall=true --show-only templates/daemonset.yaml | diff -u conf/uninstall.yaml -
