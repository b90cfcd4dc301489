"""The add-on that runs inside applications. Its public names are those of `otel_causal`."""
