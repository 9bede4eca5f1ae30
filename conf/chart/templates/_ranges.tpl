{{/* Writes an address as 32 or 128 binary digits. For text that is no address it writes another number of them. */}}
{{- define "podway.addressBits" -}}
{{- if regexMatch `^((0|[1-9][0-9]{0,2})\.){3}(0|[1-9][0-9]{0,2})$` . }}
  {{- range splitList "." . }}{{ printf "%08b" (atoi .) }}{{ end }}
{{- else if regexMatch `^([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?(::([0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4})*)?)?$` . }}
  {{- $missing := max 1 (sub 8 (len (compact (splitList ":" .)))) }}
  {{- range compact (splitList ":" (replace "::" (repeat (int $missing) ":0:") .)) }}
    {{- printf "%016b" (int64 (print "0x" .)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a value's name and one of its ranges. Fails for a range that would stop every daemon. */}}
{{- define "podway.checkRange" -}}
{{- $value := first . }}
{{- with last . }}
{{- $ends := regexSplit "[-/]" . 2 }}
{{- $first := include "podway.addressBits" (first $ends) }}
{{- $last := "" }}
{{- $size := ternary 128 32 (contains ":" (first $ends)) }}
{{- $refusal := printf "%s: %q " $value . }}
{{- if ne (len $first) $size }}
  {{- fail (print $refusal "does not begin with an IP address") }}
{{- else if contains "/" . }}
  {{- $bits := atoi (last $ends) }}
  {{- if or (gt $bits $size) (ne (toString $bits) (last $ends)) (contains "1" (substr $bits $size $first)) }}
    {{- fail (print $refusal "is not a prefix: its length is wrong, or its address is not the prefix's first") }}
  {{- end }}
  {{- $last = print (substr 0 $bits $first) (repeat (int (sub $size $bits)) "1") }}
{{- else }}
  {{- $text := last $ends }}
  {{- if not (regexMatch "[.:]" $text) }}{{ $text = print (regexFind "^.*[.:]" (first $ends)) $text }}{{ end }}
  {{- $last = include "podway.addressBits" $text }}
  {{- if or (ne (len $last) $size) (lt $last $first) }}
    {{- fail (print $refusal "is not two addresses of one family, the lower first") }}
  {{- end }}
{{- end }}
{{- /* Unspecified, loopback, IPv6 link-local, multicast and broadcast. */}}
{{- $unusable := ternary "^(0{127}|1111111010|1{8})" "^(0{32}|01111111|1110|1{32})" (eq $size 128) }}
{{- if or (regexMatch $unusable $first) (regexMatch $unusable $last) }}
  {{- fail (print $refusal "holds addresses that are not unicast ones that clients can reach") }}
{{- end }}
{{- end }}
{{- end }}
