# The benchmark of NetworkPolicy enforcement.

.PHONY: bench-policy

bench-policy: ## Measure policy with 10,000 pods and 1,000 policies in the API
	go test -tags bench -run '^$$' -bench . -benchtime 1x -timeout 20m ./test/policy
