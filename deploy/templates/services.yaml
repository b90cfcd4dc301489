{{- range $role := list "agent" "gateway" }}
{{- if (get $.Values $role).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "causal.metadata" (list $ $role) | nindent 2 }}
spec:
  selector:
    {{- include "causal.selector" (list $ $role) | nindent 4 }}
  {{- if eq $role "agent" }}
  internalTrafficPolicy: Local
  {{- end }}
  ports:
    {{- /* Spans sent straight to replicas would be split among them at random. */}}
    {{- if or (eq $role "agent") (not $.Values.kafka.url) }}
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
    {{- end }}
    - {name: report, port: 9464}
{{- end }}
{{- end }}
