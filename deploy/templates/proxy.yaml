{{- $proxy := list . "proxy" }}
{{- if include "causal.runs" $proxy }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "causal.metadata" $proxy | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "causal.selector" $proxy | nindent 6 }}
  template:
    {{- include "causal.basePod" $proxy | nindent 4 }}
          args:
            - proxy
            {{- $flags := dict "from" (.Values.proxy.from | default .Values.from) "listen" ":16680" }}
            {{- $shared := pick (.Values.gateway.settings | default dict) "reference" "ignore" "threshold" "resolution" "backdated" }}
            {{- include "causal.arguments" (merge $flags (.Values.proxy.settings | default dict) $shared) | trim | nindent 12 }}
          env: {{ toJson .Values.proxy.extraEnv }}
          ports: [{name: proxy, containerPort: 16680}]
          readinessProbe:
            httpGet: {path: /-/otel-causal/healthz, port: proxy}
            timeoutSeconds: 5
          volumeMounts: {{ toJson .Values.proxy.extraVolumeMounts }}
      volumes: {{ toJson .Values.proxy.extraVolumes }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "causal.metadata" $proxy | nindent 2 }}
spec:
  selector:
    {{- include "causal.selector" $proxy | nindent 4 }}
  ports: [{name: http, port: 16680}]
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "causal.metadata" $proxy | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "causal.selector" $proxy | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.readers }}
  ingress:
    - ports: [{port: 16680}]
      from: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
