"""`otel-causal serve`: receivers, the window, exporters and metrics."""
