{{- range $role := list "agent" "gateway" }}
{{- if and $.Values.networkPolicy.enabled (get $.Values $role).enabled }}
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
        - podSelector:
            matchLabels:
              {{- include "causal.selector" (list $ "agent") | nindent 14 }}
    {{- with $.Values.networkPolicy.readers }}
    - ports: [{port: 9464}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
