"""File formats. Each turns its JSON into `SpanRecord`s, and `records` writes those as OTLP bytes.

`detect` tells the formats apart, and lists them.
"""
