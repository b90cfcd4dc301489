"""How far to move the spans of wrong clocks, given the verdicts of `skew`.

The name is plural because a package `repair` would hide the function `otel_causal.repair`.
"""
