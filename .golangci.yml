version: "2"

run:
  build-tags: [e2e, bench, vm]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - lll
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard: # docs/architecture.md, "The code"
      rules:
        binaries:
          list-mode: lax
          files: ["!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/podway/podway/test, desc: no binary links test code}
        plugin:
          list-mode: lax
          files: ["${config-path}/plugins/**", "${config-path}/internal/**", "${config-path}/ipam/**", "!$test"]
          deny:
            - {pkg: k8s.io, desc: the plugin starts for every pod}
            - {pkg: github.com/podway/podway/daemon, desc: the plugin links nothing of the daemon}
        ipam:
          list-mode: lax
          files: ["${config-path}/ipam/**"]
          deny:
            - {pkg: github.com/podway/podway/internal/kernel, desc: the allocator knows no kernel}
            - {pkg: github.com/vishvananda, desc: the allocator knows no kernel}
        model:
          list-mode: lax
          files: ["**/daemon/internal/model/**", "!$test"]
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/source, desc: a model is pure}
            - {pkg: github.com/podway/podway/daemon/internal/feature, desc: a model is pure}
            - {pkg: github.com/podway/podway/daemon/internal/kernel, desc: a model is pure}
            - {pkg: github.com/podway/podway/internal/kernel, desc: a model is pure}
            - {pkg: github.com/podway/podway/internal/attachment, desc: a model is pure}
            - {pkg: github.com/vishvananda, desc: a model is pure}
            - {pkg: github.com/google/nftables, desc: a model is pure}
            - {pkg: k8s.io, desc: a model is pure}
            - {pkg: os, desc: a model is pure}
        below-features:
          list-mode: lax
          files: ["**/daemon/internal/source/**", "**/daemon/internal/report/**", "**/daemon/internal/reconcile/**", "**/daemon/internal/kernel/**", "**/daemon/internal/controller/**", "**/daemon/internal/lan/**"]
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature, desc: data flows toward features}
            - {pkg: github.com/podway/podway/daemon/internal/agent, desc: only a main and podwayctl wire}
        report:
          list-mode: lax
          files: ["**/daemon/internal/report/**", "**/daemon/internal/reconcile/**"]
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/source, desc: it knows no source}
        status:
          list-mode: lax
          files: ["**/daemon/internal/report/status/**"]
          allow:
            - github.com/podway/podway/daemon/internal/report/problem
          deny:
            - {pkg: github.com/podway/podway, desc: wire types borrow nothing}
        kubernetes:
          list-mode: lax
          files: ["**/daemon/internal/feature/**", "**/daemon/internal/agent/**", "**/daemon/internal/report/**", "**/daemon/internal/reconcile/**", "!$test"]
          deny:
            - {pkg: k8s.io, desc: Kubernetes types stop at source and controller}
        feature:
          list-mode: lax
          files: ["**/daemon/internal/feature/**", "!**/feature/routing/**", "!**/feature/hostfw/**", "!**/feature/takeover/**"]
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature/, desc: a feature imports no other}
        feature-routing:
          list-mode: lax
          files: ["**/feature/routing/**"]
          allow:
            - github.com/podway/podway/daemon/internal/feature/routing/
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature/, desc: a feature imports no other}
        feature-hostfw:
          list-mode: lax
          files: ["**/feature/hostfw/**"]
          allow:
            - github.com/podway/podway/daemon/internal/feature/hostfw/
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature/, desc: a feature imports no other}
        feature-takeover:
          list-mode: lax
          files: ["**/feature/takeover/**"]
          allow:
            - github.com/podway/podway/daemon/internal/feature/takeover/
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature/, desc: a feature imports no other}
        networks:
          list-mode: lax
          files: ["**/daemon/**", "!**/feature/takeover/*/*.go"]
          allow:
            - github.com/podway/podway/daemon/internal/feature/takeover/drivers
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/feature/takeover/, desc: only the list of drivers names a network}
        drivers:
          list-mode: lax
          files: ["**/feature/takeover/*/*.go"]
          deny:
            - {pkg: github.com/podway/podway/daemon/internal/kernel, desc: only the engine touches the kernel}
            - {pkg: github.com/podway/podway/internal/kernel, desc: only the engine touches the kernel}
            - {pkg: github.com/vishvananda, desc: only the engine touches the kernel}
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
        - name: error-naming
        - name: error-return
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
