# Prometheus alert rules. They expect the Node's name in the label "node".
groups:
  - name: podway
    rules:
      - alert: PodwayRangeNearlyFull
        expr: >-
          sum without (state) (podway_addresses{state="used"})
          / sum without (state) (podway_addresses{state=~"used|free"}) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwayrangenearlyfull
          summary: A node is running out of pod addresses.
          description: >-
            Node {{ $labels.node }} uses {{ $value | humanizePercentage }} of its {{ $labels.family }} range.
            Lower the kubelet's maxPods, or give the node more ranges with the chart's growCIDRs.
      - alert: PodwayRangeRefused
        expr: podway_problems{kind="PodRangeRefused"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwayrangerefused
          summary: A node's pod range overlaps another range.
          description: Node {{ $labels.node }} reports a refused range. "kubectl describe node" names both ranges and the remedy.
      - alert: PodwayPeerUnreachable
        expr: podway_problems{kind="PeerUnreachable"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwaypeerunreachable
          summary: A node cannot reach another node's pods.
          description: Node {{ $labels.node }} has unreachable peers. "podwayctl status" there names them, and the port.
      - alert: PodwayEgressFailing
        expr: podway_problems{kind=~"EgressAddressRefused|EgressAddressNotHeld|EgressPortsRunningOut"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwayegressfailing
          summary: A namespace with an egress address cannot reach the outside, or soon will not.
          description: Node {{ $labels.node }} reports {{ $labels.kind }}. "podwayctl status" there names the address.
      - alert: PodwaySyncFailing
        expr: increase(podway_syncs_total{result="error"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwaysyncfailing
          summary: A daemon cannot bring its node up to date.
          description: Syncs keep failing on node {{ $labels.node }}. The daemon's log has the cause.
      - alert: PodwayProblem
        # All kinds but those with an alert of their own, and those that harm no traffic.
        expr: >-
          podway_problems{kind!~"EgressAddressRefused|EgressAddressNotHeld|EgressPortsRunningOut|PodRangeRefused|PeerUnreachable|ClusterCIDROverlap|ServiceRangeCheckPartial|PeerBehindRouter|PeerRangeRefused|InvalidNode|FastPathFailed|FlowsNotRecorded|NetworkPolicyIgnored"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwayproblem
          summary: A node has a problem that can stop pods or their traffic, or leave them unprotected.
          description: Node {{ $labels.node }} reports {{ $labels.kind }}. "podwayctl status" there gives the remedy.
      - alert: PodwayWarning
        expr: >-
          podway_problems{kind=~"ClusterCIDROverlap|ServiceRangeCheckPartial|PeerRangeRefused|InvalidNode|FastPathFailed|FlowsNotRecorded|NetworkPolicyIgnored"} > 0
        for: 10m
        labels: {severity: info}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwaywarning
          summary: A node has a problem that harms no traffic now.
          description: Node {{ $labels.node }} reports {{ $labels.kind }}. "podwayctl status" there gives the remedy.
      - alert: PodwayAddFailing
        expr: increase(podway_plugin_call_failures_total{verb="ADD"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwayaddfailing
          summary: Pods cannot get their network.
          description: ADD keeps failing on node {{ $labels.node }}. "kubectl describe pod" shows the cause.
      - alert: PodwayNotReady
        expr: podway_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwaynotready
          summary: A daemon does not get its node ready for pods.
          description: Run "podwayctl status" on node {{ $labels.node }}.
      - alert: PodwayDaemonMissing
        # The first term needs kube-state-metrics. The second finds a daemon that cannot be scraped, the third none at all.
        expr: >-
          (group by (node) (kube_node_info{os_image!~"Windows.*"}) unless on (node) podway_build_info)
          or group by (node) (up{job=~".*podway.*"} == 0)
          or absent(podway_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook_url: https://github.com/podway/podway/blob/main/docs/alerts.md#podwaydaemonmissing
          summary: A node has no running daemon, so it learns of no change and repairs nothing.
          description: See "kubectl -n kube-system get pods -o wide" for node {{ $labels.node }}.
