"""Files and backends, as OTLP requests."""
