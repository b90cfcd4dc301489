"""Trace files to OTLP requests, whatever their format."""
