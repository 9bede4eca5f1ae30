# For "promtool test rules". Node "bad" has every fault, and node "good" has none.
rule_files: [../../../conf/chart/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'podway_addresses{node="bad",family="ipv4",state="used"}', values: 240+0x20}
      - {series: 'podway_addresses{node="bad",family="ipv4",state="free"}', values: 13+0x20}
      - {series: 'podway_addresses{node="bad",family="ipv6",state="used"}', values: 240+0x20}
      - {series: 'podway_addresses{node="bad",family="ipv6",state="free"}', values: 1e19+0x20}
      - {series: 'podway_problems{node="bad",kind="PodRangeRefused"}', values: 1+0x20}
      - {series: 'podway_problems{node="bad",kind="PeerUnreachable"}', values: 2+0x20}
      - {series: 'podway_syncs_total{node="bad",result="error"}', values: 0+3x20}
      - {series: 'podway_problems{node="bad",kind="NetworkPolicyNotEnforced"}', values: 1+0x20}
      - {series: 'podway_problems{node="bad",kind="InvalidNode"}', values: 1+0x20}
      - {series: 'podway_plugin_call_failures_total{node="bad",verb="ADD"}', values: 0+2x20}
      - {series: 'podway_problems{node="bad",kind="EgressAddressNotHeld"}', values: 1+0x20}
      - {series: 'podway_ready{node="bad"}', values: 0+0x20}
      - {series: 'up{node="crashed",job="kube-system/podway"}', values: 0+0x20}
      - {series: 'kube_node_info{node="forgotten"}', values: 1+0x20}
      - {series: 'kube_node_info{node="good"}', values: 1+0x20}
      - {series: 'podway_build_info{node="good"}', values: 1+0x20}
      - {series: 'podway_ready{node="good"}', values: 0 1+0x19}
      - {series: 'podway_plugin_call_failures_total{node="good",verb="ADD"}', values: 0+0x10 1+0x10} # one failure
      - {series: 'podway_addresses{node="good",family="ipv4",state="used"}', values: 200+0x20}
      - {series: 'podway_addresses{node="good",family="ipv4",state="free"}', values: 53+0x20}
      - {series: 'podway_problems{node="good",kind="PodRangeRefused"}', values: 0+0x20}
      - {series: 'podway_syncs_total{node="good",result="error"}', values: 0+0x10 1+0x10} # one failure
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="PodwayRangeNearlyFull",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayRangeRefused",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayPeerUnreachable",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayEgressFailing",node="bad"}', value: 1}
          - {labels: '{alertname="PodwaySyncFailing",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayProblem",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayWarning",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayAddFailing",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayNotReady",node="bad"}', value: 1}
          - {labels: '{alertname="PodwayDaemonMissing",node="crashed"}', value: 1}
          - {labels: '{alertname="PodwayDaemonMissing",node="forgotten"}', value: 1}
