# For several gateway replicas: each must get whole traces. Needs otelcol-contrib 0.153 or later.
#   otelcol-contrib --config front.yaml --config replicas.yaml
exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      dns: {hostname: otel-causal-replicas, port: "4317"}
    protocol:
      otlp:
        tls: {insecure: true}
        # The queue is outside, so that a retry can go to another replica.
        sending_queue: {enabled: false}
        retry_on_failure: {enabled: false}
    retry_on_failure: {enabled: true, initial_interval: 1s, max_elapsed_time: 0s}
    sending_queue: {enabled: true}

service:
  pipelines:
    traces: {exporters: [load_balancing]}
