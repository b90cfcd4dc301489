"""The orders in which traces could really have happened. docs/replay.md lists what is public."""

from otel_causal.basics import InputError
from otel_causal.replay.history import load

__all__ = ["InputError", "load"]
