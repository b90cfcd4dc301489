{{- range $role := list "agent" "gateway" }}
{{- if and $.Values.networkPolicy.enabled (include "causal.runs" (list $ $role)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "causal.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "causal.selector" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4317}, {port: 4318}]
      from:
        {{- range $.Values.networkPolicy.senders }}
        - {{ toJson . }}
        {{- end }}
        {{- range $sender := list "agent" "probe" }}
        - podSelector:
            matchLabels:
              {{- include "causal.selector" (list $ $sender) | nindent 14 }}
        {{- end }}
    {{- with $.Values.networkPolicy.readers }}
    - ports: [{port: 9464}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
