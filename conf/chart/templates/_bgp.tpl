{{/* The daemon's BGP flags. Takes the value "bgp". */}}
{{- define "podway.bgpArgs" -}}
- --bgp-asn={{ int64 .asn }}
- --bgp-hold-time={{ .holdTime | default "9s" }}
- --bgp-graceful-restart={{ ne (toString .gracefulRestart) "false" }}
{{- range .peers }}
- {{ print "--bgp-peer=" . | quote }}
{{- end }}
{{- range .communities }}
- {{ print "--bgp-community=" . | quote }}
{{- end }}
{{- if .passwordSecret }}
- --bgp-password-file=/etc/podway/bgp/password
{{- end }}
{{- end }}

{{- define "podway.bgpMounts" -}}
{{- if (.Values.bgp).passwordSecret }}
- {name: bgp, mountPath: /etc/podway/bgp, readOnly: true}
{{- end }}
{{- end }}

{{- define "podway.bgpVolumes" -}}
{{- with (.Values.bgp).passwordSecret }}
- {name: bgp, secret: {secretName: {{ quote . }}, defaultMode: 0400}}
{{- end }}
{{- end }}
