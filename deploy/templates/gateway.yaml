{{- if .Values.gateway.enabled }}
{{- $gateway := list . "gateway" }}
# A StatefulSet, so that a restarted pod finds its own spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "causal.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  serviceName: {{ include "causal.name" $gateway }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "causal.selector" $gateway | nindent 6 }}
  template:
    {{- include "causal.pod" $gateway | nindent 4 }}
  {{- if .Values.gateway.spool.enabled }}
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.gateway.spool.size }}}
        {{- with .Values.gateway.spool.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- end }}
