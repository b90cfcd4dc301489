# A Collector between your services and one otel-causal. Sample behind otel-causal, not here.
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
    endpoint: otel-causal:4317
    tls: {insecure: true}
    # Over gRPC, otel-causal cannot read zstd or snappy, and the Collector would drop those spans.
    compression: gzip
    # A full otel-causal asks for a retry. By default the Collector gives up after five minutes.
    retry_on_failure: {initial_interval: 1s, max_elapsed_time: 0s}
    # Batching here, not in a processor, lets a full queue refuse the sender instead of dropping.
    sending_queue:
      batch: {}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
