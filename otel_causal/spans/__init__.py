"""The span table: OTLP bytes to columns, and edits back into bytes."""
