{{/* Short enough for a StatefulSet, whose name must leave room for a hash. */}}
{{- define "causal.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $both := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) -}}
{{- .Values.fullnameOverride | default $both | replace "." "-" | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{/* Those below take a list of the chart's context and a role: "probe", "agent", "gateway" or "proxy". */}}

{{- define "causal.runs" -}}
{{- $values := (first .).Values }}
{{- $given := dig "enabled" nil (get $values (last .) | default dict) }}
{{- if eq (last .) "probe" }}
  {{- if and $given $values.gateway.enabled }}true{{ end }}
{{- else if or (kindIs "bool" $given) (eq (last .) "proxy") }}
  {{- if $given }}true{{ end }}
{{- else if or $values.agent.hostPorts $values.kafka.url (and (not $values.gateway.enabled) $values.export) }}true{{ end }}
{{- end }}

{{- define "causal.name" -}}
{{ include "causal.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "causal.host" -}}
{{ include "causal.name" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "causal.selector" -}}
app.kubernetes.io/name: otel-causal
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* A third item holds more labels. */}}
{{- define "causal.metadata" -}}
{{- $ := first . }}
{{- $own := slice . 0 2 -}}
name: {{ include "causal.name" $own }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "causal.selector" $own | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ $.Chart.Name }}-{{ $.Chart.Version | replace "+" "_" }}
  {{- range $key, $value := slice . 2 | first }}
  {{ $key }}: {{ $value | quote }}
  {{- end }}
{{- end }}

{{/* A quantity such as 1.5Gi, in whole MiB. */}}
{{- define "causal.mib" -}}
{{- $units := dict "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "M" 1e6 "G" 1e9 "T" 1e12 -}}
{{- divf (mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]+$" .))) 1048576 | floor | int -}}
{{- end }}

{{/* A Kafka URL without its exporter's name, its options or the default topic. */}}
{{- define "causal.topic" -}}
{{ regexReplaceAll "^[^:=]+=|[?].*$" . "" | trimSuffix "/" | trimSuffix "/otlp_spans" }}
{{- end }}
