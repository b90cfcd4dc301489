{{- range $name := list "agent" "gateway" }}
{{- $runs := include "causal.runs" (list $ $name) }}
{{- /* Applications keep the agents' address when there are no agents. */}}
{{- if or $runs (and (eq $name "agent") $.Values.export (not $.Values.kafka.url)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "causal.metadata" (list $ $name) | nindent 2 }}
spec:
  selector:
    {{- include "causal.selector" (list $ ($runs | empty | ternary "gateway" $name)) | nindent 4 }}
  internalTrafficPolicy: {{ if and $runs (eq $name "agent") }}Local{{ else }}Cluster{{ end }}
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
    - {name: report, port: 9464}
{{- end }}
{{- end }}

{{- if and (include "causal.runs" (list . "probe")) (gt (int .Values.gateway.replicas) 1) }}
---
# Its name has each replica's address, so that a probe reaches them all.
apiVersion: v1
kind: Service
metadata:
  {{- include "causal.metadata" (list . "replicas") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "causal.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: otlp-http, port: 4318}
{{- end }}
