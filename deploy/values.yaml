# Set one of these two. README.md shows how to give either a key or a private authority.
# A Jaeger, Zipkin or Tempo to follow, such as http://jaeger:16686. No span is rerouted.
from: ""
# Or where to forward the spans that you send here: grpc://tempo.monitoring:4317, ...
export: []

# No image is published: build deploy/Dockerfile, and name it here.
image:
  repository: otel-causal
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One on each node. It measures that node's clock against the gateway's, and carries no spans.
probe:
  enabled: true
  resources:
    requests: {cpu: 5m, memory: 40Mi}
    limits: {memory: 64Mi}
  tolerations: [{operator: Exists}]
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# One on each node, which forwards the spans of that node's pods. Without them, their address leads
# to the gateway.
agent:
  # By default only with hostPorts, with kafka.url, or with no gateway.
  enabled: null
  # Also listen on the node's own address. Only the privileged Pod Security level allows that, and
  # a Collector's DaemonSet may already hold those ports, 4317 and 4318.
  hostPorts: false
  # Used only if you give the agent a hold. It outlasts a crash, but not the pod.
  spool: {enabled: true, size: 1Gi}
  # The memory limit also sets --max-memory, to half of what is over 100 MiB.
  resources:
    requests: {cpu: 200m, memory: 100Mi}
    limits: {memory: 228Mi}
  # Those flags of serve that values.schema.json lists, with underscores, and with a list for one that
  # repeats: {threshold: 2ms, backdated: [poll], repair: true}
  settings: {hold: 0s}
  # A node with no agent has nowhere to send its spans, so it tolerates every taint.
  tolerations: [{operator: Exists}]
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Judges whole traces, and exports them unless it follows a backend. Its keys mean the same as the agent's.
gateway:
  enabled: true
  replicas: 1 # more need Kafka
  # A volume for each replica, of which spans may fill a third. It cannot change in an upgrade.
  spool: {enabled: true, size: 3Gi, storageClassName: ""}
  resources:
    requests: {cpu: 500m, memory: 612Mi}
    limits: {memory: 612Mi}
  settings: {}
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Stands in front of the backend's query API and its UI, and repairs traces as they are read.
proxy:
  enabled: false
  from: "" # by default the same as from, above
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  settings: {max_answer: 16MiB} # an answer takes some ten times its size while it is repaired
  tolerations: []
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Agents write to this topic, and the gateway's replicas share it.
kafka:
  url: "" # kafka://broker:9092/otlp_spans
  # A Secret whose key "options" holds librdkafka properties: sasl.username=a,sasl.password=b
  optionsSecretName: ""

# A Secret with the bearer token that every sender, and every reader of the report, must give.
# As in any bearer token, it may have letters, digits and -._~+/= only.
token: {secretName: "", key: token}

# A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it, for every OTLP listener.
# The certificate must name the Services, as NAME.NAMESPACE.svc.
tls: {secretName: ""}

# Who may connect, as lists of a NetworkPolicy's peers.
networkPolicy:
  enabled: false
  senders: [{namespaceSelector: {}}] # of spans; by default any pod
  readers: [] # of metrics, the report and the proxy, such as Prometheus and Grafana

# These two need the Prometheus Operator. Give them the labels by which it selects.
serviceMonitor: {enabled: false, labels: {}, interval: 15s}
prometheusRule: {enabled: false, labels: {}}

# A ConfigMap, for Grafana's sidecar to load.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

nameOverride: ""
fullnameOverride: ""
