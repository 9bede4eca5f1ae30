{{/* Names are fixed, because a cluster has one pod network. */}}
{{- define "podway.metadata" -}}
name: {{ . }}
labels:
  app.kubernetes.io/name: {{ . }}
  app.kubernetes.io/part-of: podway
{{- end }}

{{/* Takes the pod's name and the user's labels, which cannot replace those that select the pod. */}}
{{- define "podway.podLabels" -}}
{{ merge (dict "app.kubernetes.io/name" (index . 0) "app.kubernetes.io/part-of" "podway") (index . 1 | default dict) | toYaml }}
{{- end }}

{{/* YAML reads a tag such as 20240131 as a number. One with a fraction is refused, as 1.10 would become 1.1. */}}
{{- define "podway.tag" -}}
{{- $tag := .Values.image.tag }}
{{- if or (kindIs "string" $tag) (kindIs "invalid" $tag) }}
{{- $tag | default .Chart.AppVersion }}
{{- else if eq (float64 $tag) (floor $tag) }}
{{- int64 $tag }}
{{- else }}
{{- fail (print "image.tag was read as the number " $tag ", which may have lost a zero: put it in quotes") }}
{{- end }}
{{- end }}

{{- define "podway.image" -}}
{{- $image := print .Values.image.repository ":" (include "podway.tag" .) }}
{{- with .Values.image.digest }}{{ $image = print $image "@" . }}{{ end -}}
image: {{ quote $image }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The policy's API, and the node's name in a pod's token, came with Kubernetes 1.30. */}}
{{- define "podway.hasAdmissionPolicy" -}}
{{ if and .Values.admissionPolicy.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/*
Until Helm has written the DaemonSet that runs, Podway is not Helm's to delete:
"helm uninstall" of a release that failed to take it over must leave it running.
Goes into an object's metadata.
*/}}
{{- define "podway.keepUntilTakenOver" -}}
{{- $live := lookup "apps/v1" "DaemonSet" .Release.Namespace "podway" }}
{{- if and $live (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live)) }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}

{{/* What all of Podway's pods share. They start before any pod network or cluster DNS exists. */}}
{{- define "podway.pod" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The flags that the daemon and the controller share. */}}
{{- define "podway.commonArgs" -}}
- --log-level={{ .Values.logLevel }}
{{- with .Values.apiServer }}
- {{ print "--api-server=" . | quote }}
{{- end }}
{{- range .Values.serviceCIDRs }}
- --service-cidr={{ . }}
{{- end }}
{{- end }}

{{- define "podway.clusterArgs" -}}
{{ include "podway.commonArgs" . }}
{{- range .Values.clusterCIDRs }}
- --cluster-cidr={{ . }}
{{- end }}
{{- end }}

{{/* YAML reads a bare "off" as false, so the schema admits both. */}}
{{- define "podway.encryption" -}}
{{ .Values.encryption.type | default "off" }}
{{- end }}

{{/* What a container needs in order to change its node's network. */}}
{{- define "podway.nodeAccess" -}}
{{ include "podway.image" . }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  {{- if .Values.metrics.enabled }}
  - name: NODE_IP
    valueFrom:
      fieldRef:
        fieldPath: status.hostIP
  {{- end }}
  - name: PODWAY_CNI_CONF_DIR
    value: {{ quote .Values.cni.confDir }}
  - name: PODWAY_CNI_BIN_DIR
    value: {{ quote .Values.cni.binDir }}
  - name: PODWAY_DATA_DIR
    value: {{ quote .Values.dataDir }}
  - name: PODWAY_SYSCTL_DIR
    value: /host/proc/sys/net
  {{- if and (or .Values.uninstall (include "podway.takesOver" .)) .Values.apiServer }}
  - name: PODWAY_API_SERVER
    value: {{ quote .Values.apiServer }}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add:
      - NET_ADMIN # links, routes, nftables and sysctls
      - NET_RAW # path probes
      - DAC_OVERRIDE # some installers leave the CNI folders to another user
      {{- if .Values.fastPath.enabled }}
      {{- range .Values.fastPath.capabilities }}
      - {{ . }} # the fast path
      {{- end }}
      {{- end }}
      {{- if and (.Values.flows).enabled (not (and .Values.fastPath.enabled (has "SYS_ADMIN" .Values.fastPath.capabilities))) }}
      - SYS_ADMIN # counting flows
      {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: cni-conf
    mountPath: {{ quote .Values.cni.confDir }}
  - name: cni-bin
    mountPath: {{ quote .Values.cni.binDir }}
  - name: data
    mountPath: {{ quote .Values.dataDir }}
  - name: run
    mountPath: /run/podway
  - name: sysctl
    mountPath: /host/proc/sys/net
  {{- with include "podway.kubeletConfigMounts" . }}{{ trim . | nindent 2 }}{{ end }}
  {{- if include "podway.needsTun" . }}
  - name: tun
    mountPath: /dev/net/tun
  {{- end }}
  {{- range $name, $path := include "podway.takeOverFolders" . | fromYaml }}
  - name: {{ $name }}
    mountPath: {{ $path }}
  {{- end }}
{{- end }}

{{/* The node's folders that "podway.nodeAccess" mounts. */}}
{{- define "podway.volumes" -}}
- name: cni-conf
  hostPath: {path: {{ quote .Values.cni.confDir }}, type: DirectoryOrCreate}
- name: cni-bin
  hostPath: {path: {{ quote .Values.cni.binDir }}, type: DirectoryOrCreate}
- name: data
  hostPath: {path: {{ quote .Values.dataDir }}, type: DirectoryOrCreate}
- name: run
  hostPath: {path: /run/podway, type: DirectoryOrCreate}
# The container's own /proc/sys is read-only.
- name: sysctl
  hostPath: {path: /proc/sys/net, type: Directory}
{{- include "podway.kubeletConfigVolumes" . }}
{{- if include "podway.needsTun" . }}
- name: tun
  hostPath: {path: /dev/net/tun, type: CharDevice}
{{- end }}
{{- range $name, $path := include "podway.takeOverFolders" . | fromYaml }}
- name: {{ $name }}
  hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
{{- end }}
{{- end }}

{{- define "podway.needsTun" -}}
{{ if and (ne (include "podway.encryption" .) "off") .Values.encryption.userspace }}true{{ end }}
{{- end }}

{{/* Binds a role to the service account of the same name. Takes the kind, the name and the account's namespace. */}}
{{- define "podway.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 0 }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 1 }}
    namespace: {{ index . 2 }}
{{- end }}

{{/* CEL: the maps variables.new<Part> and variables.old<Part> differ in no key but the listed ones. */}}
{{- define "podway.sameExcept" -}}
{{- $new := print "variables.new" (index . 0) }}{{ $old := print "variables.old" (index . 0) }}{{ $keys := index . 1 -}}
{{ $new }}.all(k, k in {{ $keys }} || k in {{ $old }}) &&
{{ $old }}.all(k, k in {{ $keys }} ||
  k in {{ $new }} && {{ $new }}[k] == {{ $old }}[k])
{{- end }}
