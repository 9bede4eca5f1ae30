apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podway.metadata" "podway" | nindent 2 }}
  {{- include "podway.keepUntilTakenOver" . }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podway
  {{- /* "helm upgrade --reuse-values" from a release without a value leaves it unset, hence the defaults here. */}}
  {{- $strategy := .Values.updateStrategy | default dict }}
  updateStrategy:
    {{- if .Values.uninstall }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
    {{- else if eq (dig "type" "" $strategy) "OnDelete" }}
    type: OnDelete
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ dig "rollingUpdate" "maxUnavailable" .Values.maxUnavailable $strategy }}
    {{- end }}
  {{- if and .Values.minReadySeconds (not .Values.uninstall) }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "podway.podLabels" (list "podway" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "podway.pod" (include "podway.onMovedNodes" . | fromYaml) | nindent 6 }}
      serviceAccountName: podway
      priorityClassName: {{ dig "priorityClassName" "system-node-critical" .Values.AsMap | quote }}
      tolerations: {{- dig "tolerations" (list (dict "operator" "Exists")) .Values.AsMap | toYaml | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationGracePeriodSeconds: 10
      securityContext:
        seccompProfile:
          type: RuntimeDefault
        seLinuxOptions:
          type: spc_t # may write to the node's folders
      {{- if .Values.uninstall }}
      # The pod turns ready only after the first container has succeeded.
      initContainers:
        - name: uninstall
          command: [podwayctl, uninstall]
          {{- include "podway.nodeAccess" . | nindent 10 }}
      containers:
        # It has the daemon's name and answers the daemon's probes, since an apply removes only what the same tool wrote.
        - name: podwayd
          command: [podwayctl, uninstall, --stay]
          args:
            - --health-address=127.0.0.1:{{ int .Values.healthPort }}
          {{- include "podway.nodeAccess" . | nindent 10 }}
      {{- else }}
      containers:
        - name: podwayd
          args:
            - --mode={{ .Values.mode }}
            - --vxlan-port={{ int .Values.vxlanPort }}
            - --encryption={{ include "podway.encryption" . }}
            - --wireguard-port={{ int .Values.encryption.port }}
            - --masquerade={{ .Values.masquerade.enabled }}
            - --masquerade-random-ports={{ .Values.masquerade.randomPorts }}
            {{- range .Values.masquerade.exceptCIDRs }}
            - --no-masquerade-cidr={{ . }}
            {{- end }}
            - --network-policy={{ if and .Values.networkPolicy.enabled .Values.networkPolicy.dryRun }}dry-run{{ else }}{{ .Values.networkPolicy.enabled }}{{ end }}
            {{- range .Values.networkPolicy.clusterDNS }}
            - --cluster-dns={{ . }}
            {{- end }}
            {{- with include "podway.serviceProxyArgs" . }}{{ trim . | nindent 12 }}{{ end }}
            - --fast-path={{ .Values.fastPath.enabled }}
            {{- if (.Values.flows).enabled }}
            - --flows
            {{- with .Values.flows.historyMiB }}
            - --flows-history-mib={{ int . }}
            {{- end }}
            {{- end }}
            - --health-address=127.0.0.1:{{ int .Values.healthPort }}
            {{- if .Values.metrics.enabled }}
            - --metrics-address=[$(NODE_IP)]:{{ int .Values.metrics.port }}
            {{- end }}
            {{- with .Values.cni.version }}
            - --cni-version={{ . }}
            {{- end }}
            {{- with include "podway.takesOver" . }}
            - --take-over={{ . }}
            {{- end }}
            {{- range .Values.growCIDRs }}
            - --cluster-cidr={{ . }}
            {{- end }}
            {{- range (.Values.loadBalancer).cidrs }}
            - {{ print "--load-balancer-cidr=" . | quote }}
            {{- end }}
            {{- if (.Values.loadBalancer).releaseAddresses }}
            - --release-load-balancer-addresses=true
            {{- end }}
            {{- range (.Values.egress).cidrs }}
            - {{ print "--egress-cidr=" . | quote }}
            {{- end }}
            {{- if (.Values.bgp).asn }}
            {{- include "podway.bgpArgs" .Values.bgp | nindent 12 }}
            {{- else if (.Values.bgp).peers }}
            {{- fail "bgp.peers needs bgp.asn, the nodes' AS number" }}
            {{- end }}
            {{- with .Values.iface }}
            - {{ print "--iface=" . | quote }}
            {{- end }}
            {{- with .Values.mtu }}
            - --mtu={{ int . }}
            {{- end }}
            {{- include "podway.clusterArgs" . | nindent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "podway.nodeAccess" . | nindent 10 }}
          {{- with include "podway.bgpMounts" . | trim }}{{ nindent 12 . }}{{ end }}
          {{- if .Values.metrics.enabled }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
          {{- end }}
      {{- end }}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ int .Values.healthPort }}, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ int .Values.healthPort }}, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
      volumes:
        {{- include "podway.volumes" . | nindent 8 }}
        {{- with include "podway.bgpVolumes" . | trim }}{{ nindent 8 . }}{{ end }}
