"""Files, as OTLP requests."""
