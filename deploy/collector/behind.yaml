# A Collector between otel-causal and your backend.
# Needs Collector 0.144 or later, for the name otlp_grpc.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 400}

exporters:
  otlp_grpc:
    endpoint: backend:4317
    tls: {insecure: true}
    # With no queue here, a span stays in otel-causal's spool until the backend has it.
    sending_queue: {enabled: false}
    retry_on_failure: {enabled: false}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
