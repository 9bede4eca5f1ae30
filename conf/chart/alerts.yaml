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
          summary: A node is running out of pod addresses.
          description: >-
            Node {{ $labels.node }} uses {{ $value | humanizePercentage }} of its {{ $labels.family }} range.
            Lower the kubelet's maxPods, or register the node with a larger range.
      - alert: PodwayRangeRefused
        expr: podway_problems{kind="PodRangeRefused"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A node's pod range overlaps another range.
          description: Node {{ $labels.node }} reports a refused range. "kubectl describe node" names both ranges and the remedy.
      - alert: PodwayPeerUnreachable
        expr: podway_problems{kind="PeerUnreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node cannot reach another node's pods.
          description: Node {{ $labels.node }} has {{ $value }} unreachable peers. Run "podwayctl check" there.
      - alert: PodwaySyncFailing
        expr: increase(podway_syncs_total{result="error"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A daemon cannot bring its node up to date.
          description: Syncs keep failing on node {{ $labels.node }}. The daemon's log has the cause.
