"""OTLP wire bytes to the model and back."""
