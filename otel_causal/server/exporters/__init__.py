"""OTLP out. A queue with retries wraps each plain sender."""
