"""Jaeger, Zipkin and Tempo, read through their query APIs."""
