{{- range $role := list "agent" "gateway" }}
{{- if and $.Values.serviceMonitor.enabled (include "causal.runs" (list $ $role)) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "causal.metadata" (list $ $role $.Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "causal.selector" (list $ $role) | nindent 6 }}
  endpoints:
    - port: report
      interval: {{ $.Values.serviceMonitor.interval }}
      relabelings:
        # The alerts look for jobs with this prefix, and each link of a chain needs its own.
        - {action: replace, targetLabel: job, replacement: otel-causal-{{ $role }}}
        - {action: replace, targetLabel: instance, sourceLabels: [namespace, pod], separator: /}
{{- end }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "causal.metadata" (list . "rules" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "prometheus/rules.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "causal.metadata" (list . "dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  {{- (.Files.Glob "grafana/*.json").AsConfig | nindent 2 }}
{{- end }}
