{{- $probe := list . "probe" }}
{{- if include "causal.runs" $probe }}
{{- $service := gt (int .Values.gateway.replicas) 1 | ternary "replicas" "gateway" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "causal.metadata" $probe | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "causal.selector" $probe | nindent 6 }}
  # With no surge, or a node would have two probes with one name.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    {{- include "causal.basePod" $probe | nindent 4 }}
          args:
            - probe
            - --to=http{{ if .Values.tls.secretName }}s{{ end }}://{{ include "causal.host" (list . $service) }}:4318
            {{- if .Values.tls.secretName }}
            - --ca-file=/etc/otel-causal/tls/ca.crt
            {{- end }}
          env:
            {{- include "causal.env" $probe | trim | nindent 12 }}
          volumeMounts:
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/otel-causal/tls, readOnly: true}
            {{- end }}
            {{- range .Values.probe.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
        {{- range .Values.probe.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
