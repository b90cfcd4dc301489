{{/* Each takes a list of the chart's context and a role: "probe", "agent", "gateway" or "proxy". */}}

{{/* What every pod has, down to its one container, which the caller goes on with. */}}
{{- define "causal.basePod" -}}
{{- $values := (first .).Values }}
{{- $own := get $values (last .) -}}
metadata:
  labels:
    {{- merge (include "causal.selector" . | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{ toJson $own.podAnnotations }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 35 # longer than --drain
  securityContext: {{ toJson $values.podSecurityContext }}
  imagePullSecrets: {{ toJson $values.imagePullSecrets }}
  {{- range $key, $value := pick $own "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  containers:
    - name: otel-causal
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default (first .).Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      resources: {{ toJson $own.resources }}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
{{- end }}

{{- define "causal.pod" -}}
{{- $role := last . }}
{{- $values := (first .).Values }}
{{- $own := get $values $role -}}
{{- include "causal.basePod" . }}
      args:
        - serve
        {{- include "causal.flags" . | trim | nindent 8 }}
      env:
        {{- include "causal.env" . | trim | nindent 8 }}
      ports:
        {{- range $name, $port := dict "otlp-grpc" 4317 "otlp-http" 4318 }}
        - name: {{ $name }}
          containerPort: {{ $port }}
          {{- if $own.hostPorts }}
          hostPort: {{ $port }}
          {{- end }}
        {{- end }}
        - {name: causal-metrics, containerPort: 9464}
      startupProbe:
        httpGet: {path: /healthz, port: causal-metrics}
        periodSeconds: 2
        failureThreshold: 60
      readinessProbe:
        httpGet: {path: /readyz, port: causal-metrics}
        periodSeconds: 5
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {path: /healthz, port: causal-metrics}
        timeoutSeconds: 10
        failureThreshold: 6
      volumeMounts:
        {{- if include "causal.spools" . }}
        - {name: spool, mountPath: /var/lib/otel-causal}
        {{- end }}
        - {name: tmp, mountPath: /tmp}
        {{- if $values.tls.secretName }}
        - {name: tls, mountPath: /etc/otel-causal/tls, readOnly: true}
        {{- end }}
        {{- range $own.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if and (eq $role "agent") (include "causal.spools" .) }}
    - {name: spool, emptyDir: {sizeLimit: {{ $own.spool.size }}}}
    {{- end }}
    {{- with $values.tls.secretName }}
    - {name: tls, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- range $own.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "causal.holds" -}}
{{- $own := get (first .).Values (last .) }}
{{- if not (dig "hold" "" ($own.settings | default dict) | toString | regexMatch "^0[0.]*[a-z]*$") }}true{{ end }}
{{- end }}

{{/* An agent's disk goes with its pod. So one that holds nothing answers only after delivery. */}}
{{- define "causal.spools" -}}
{{- $own := get (first .).Values (last .) }}
{{- if and $own.spool.enabled (or (eq (last .) "gateway") (include "causal.holds" .)) }}true{{ end }}
{{- end }}

{{- define "causal.flags" -}}
{{- $values := (first .).Values }}
{{- $own := get $values (last .) }}
{{- $budget := div (sub (include "causal.mib" $own.resources.limits.memory) 100) 2 }}
{{- $flags := dict "export" $values.export "max_memory" (print $budget "MiB") }}
{{- $_ := set $flags "max_request" (print (min 64 (div $budget 4)) "MiB") }}
{{- if and (eq (last .) "agent") $values.gateway.enabled }}
  {{- $scheme := $values.tls.secretName | empty | ternary "grpc" "grpcs" }}
  {{- $gateway := printf "%s://%s:4317" $scheme (include "causal.host" (list (first .) "gateway")) }}
  {{- $_ := set $flags "export" ($values.kafka.url | default $gateway) }}
  {{- $_ := set $flags "remember" "30s" }}{{/* the gateway judges late spans */}}
{{- else if $values.from }}
  {{- $_ := set $flags "from" $values.from }}
{{- else if $values.kafka.url }}
  {{- $_ := set $flags "kafka" $values.kafka.url }}
{{- end }}
{{- if include "causal.spools" . }}
  {{- /* The rest is room for rejected spans, and for a damaged spool that was set aside. */}}
  {{- $size := print (div (include "causal.mib" $own.spool.size) 3) "MiB" }}
  {{- $_ := merge $flags (dict "spool" "/var/lib/otel-causal/spool" "max_spool" $size) }}
{{- else if include "causal.holds" . }}
  {{- $_ := set $flags "no_spool" true }}
{{- end }}
{{- if $values.tls.secretName }}
  {{- $_ := set $flags "tls_cert" "/etc/otel-causal/tls/tls.crt" }}
  {{- $_ := set $flags "tls_key" "/etc/otel-causal/tls/tls.key" }}
{{- end }}
{{- include "causal.arguments" (mergeOverwrite $flags ($own.settings | default dict)) }}
{{- end }}

{{/* This one takes a map of settings. */}}
{{- define "causal.arguments" -}}
{{- range $name, $given := . }}
  {{- $flag := print "--" (replace "_" "-" $name) }}
  {{- range $value := kindIs "slice" $given | ternary $given (list $given) }}
    {{- if kindIs "bool" $value }}
      {{- if $value }}
- {{ $flag }}
      {{- end }}
    {{- else }}
- {{ print $flag "=" (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "causal.env" -}}
{{- $values := (first .).Values }}
{{- $feedsGateway := and (eq (last .) "agent") $values.gateway.enabled (not $values.kafka.url) }}
- {name: OTEL_CAUSAL_CLOCK, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
{{- with $values.token.secretName }}
- name: OTEL_CAUSAL_TOKEN
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $values.token.key }}}}
{{- if $feedsGateway }}
- {name: OTEL_EXPORTER_OTLP_HEADERS, value: "authorization=Bearer%20$(OTEL_CAUSAL_TOKEN)"}
{{- end }}
{{- end }}
{{- if and $feedsGateway $values.tls.secretName }}
- {name: OTEL_EXPORTER_OTLP_CERTIFICATE, value: /etc/otel-causal/tls/ca.crt}
{{- end }}
{{- with and (ne (last .) "probe") $values.kafka.optionsSecretName }}
- name: OTEL_CAUSAL_KAFKA_OPTION
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: options}}
{{- end }}
{{- range (get $values (last .)).extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}
