{{- /* Renders nothing. It refuses values that the schema allows one by one, but not together. */}}
{{- $hasAgents := include "causal.runs" (list . "agent") }}
{{- $hasProxy := include "causal.runs" (list . "proxy") }}
{{- with .Values }}
{{- if not (or .export .from (and $hasProxy .proxy.from (not .gateway.enabled) (not $hasAgents))) }}
  {{- fail "Set from to a backend to follow, as in --set from=http://jaeger:16686. Or set export to forward spans, as in --set 'export={grpc://tempo:4317}'." }}
{{- end }}
{{- if and .from (or .export .kafka.url $hasAgents (dig "repair" false (.gateway.settings | default dict))) }}
  {{- fail "With from, one gateway reads the backend and forwards nothing. Set no export, kafka.url, agent or repair." }}
{{- end }}
{{- if and $hasProxy (not (or .from .proxy.from)) }}
  {{- fail "Set proxy.from to the backend's query API, such as http://tempo:3200." }}
{{- end }}
{{- if and $hasProxy (contains "@" (.proxy.from | default .from)) }}
  {{- fail "The proxy passes on each user's own login. Set proxy.from to an address without one." }}
{{- end }}
{{- if not (or $hasAgents .gateway.enabled $hasProxy) }}
  {{- fail "Nothing would run. Set agent.enabled or gateway.enabled to true." }}
{{- end }}
{{- if and (gt (int .gateway.replicas) 1) (not .kafka.url) }}
  {{- fail "Each replica needs whole traces. Set kafka.url, or set gateway.replicas to 1." }}
{{- end }}
{{- if and .kafka.url (not .gateway.enabled) }}
  {{- fail "Only the gateway reads kafka.url. Set gateway.enabled to true, or put the topic in export." }}
{{- end }}
{{- if and (not .gateway.enabled) (or .gateway.extraEnv .gateway.extraVolumes .gateway.settings) }}
  {{- fail "With no gateway, the agents export. Set extraEnv, extraVolumes and settings under agent." }}
{{- end }}
{{- if regexMatch "[:@][^/]*$" .image.repository }}
  {{- fail "Set image.repository without a tag, and the tag in image.tag." }}
{{- end }}
{{- if not (regexMatch "^[a-z]" (include "causal.fullname" $)) }}
  {{- fail "A Service's name must begin with a letter. Set fullnameOverride." }}
{{- end }}
{{- /* The API server would refuse this too, but only after the agents had changed. */}}
{{- with lookup "apps/v1" "StatefulSet" $.Release.Namespace (include "causal.name" (list $ "gateway")) }}
  {{- $claim := .spec.volumeClaimTemplates | default list | first | default dict }}
  {{- $had := dig "spec" "resources" "requests" "storage" "0Mi" $claim | include "causal.mib" }}
  {{- $spool := $.Values.gateway.spool }}
  {{- $isSame := eq $had ($spool.enabled | ternary $spool.size "0Mi" | include "causal.mib") }}
  {{- $class := $spool.enabled | ternary $spool.storageClassName "" | default "" }}
  {{- if and $.Values.gateway.enabled (or (not $isSame) (ne $class (dig "spec" "storageClassName" "" $claim))) }}
    {{- fail (printf "Set gateway.spool as it was. To change it, first run: kubectl delete statefulset %s --cascade=orphan" .metadata.name) }}
  {{- end }}
{{- end }}
{{- if and .agent.hostPorts (not $hasAgents) }}
  {{- fail "agent.hostPorts needs agents. Set agent.enabled to true, or agent.hostPorts to false." }}
{{- end }}
{{- if and .networkPolicy.enabled .serviceMonitor.enabled (not .networkPolicy.readers) }}
  {{- fail "The NetworkPolicy would keep Prometheus out. Set networkPolicy.readers to select its pods." }}
{{- end }}
{{- range $url := .export }}
  {{- if eq (include "causal.topic" $url) (include "causal.topic" ($.Values.kafka.url | default "")) }}
    {{- fail "Spans would go round for ever. Set export to another topic than kafka.url." }}
  {{- end }}
  {{- $own := printf "//%s-(agent|gateway)([.]%s([.]svc[^:]*)?)?:" (include "causal.fullname" $) $.Release.Namespace }}
  {{- if regexMatch $own $url }}
    {{- fail "Spans would go round for ever. Set export to your backend, not to this release." }}
  {{- end }}
{{- end }}
{{- range $role, $own := pick . "agent" "gateway" }}
  {{- $limit := include "causal.mib" $own.resources.limits.memory | int }}
  {{- if lt $limit 164 }}
    {{- fail (printf "Set %s.resources.limits.memory to 164Mi or more." $role) }}
  {{- end }}
  {{- if gt (dig "requests" "memory" "0Mi" $own.resources | include "causal.mib" | int) $limit }}
    {{- fail (printf "Set %s.resources.requests.memory to no more than its limit." $role) }}
  {{- end }}
  {{- if lt (include "causal.mib" $own.spool.size | int) 100 }}
    {{- fail (printf "Set %s.spool.size to 100Mi or more." $role) }}
  {{- end }}
{{- end }}
{{- end }}
