{{- $agent := list . "agent" }}
{{- if include "causal.runs" $agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "causal.metadata" $agent | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "causal.selector" $agent | nindent 6 }}
  updateStrategy:
    {{- if .Values.agent.hostPorts }}
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    # A node's new agent is ready before its old one stops.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 10%}
    {{- end }}
  template:
    {{- include "causal.pod" $agent | nindent 4 }}
{{- end }}
