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
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
    - {name: report, port: 9464}
{{- end }}
{{- end }}
