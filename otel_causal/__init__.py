"""Stamps OpenTelemetry spans with a hybrid logical clock, so that clock skew can be proven."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "__version__",
    "causal_span",
    "collective",
    "context_from_bytes",
    "context_to_bytes",
    "instrument",
    "uninstrument",
]

if TYPE_CHECKING:
    from otel_causal.sdk.carrier import context_from_bytes, context_to_bytes
    from otel_causal.sdk.collective import collective
    from otel_causal.sdk.decorator import causal_span
    from otel_causal.sdk.instrumentor import instrument, uninstrument

    __version__: str
else:
    # Loaded on first use: the command line shares this package, and importing OpenTelemetry
    # both takes time and fails on an OTEL_PROPAGATORS that was meant for the application.
    _MODULES = {
        "causal_span": "decorator",
        "collective": "collective",
        "context_from_bytes": "carrier",
        "context_to_bytes": "carrier",
        "instrument": "instrumentor",
        "uninstrument": "instrumentor",
    }

    def __getattr__(name):
        if name == "__version__":
            value = import_module("importlib.metadata").version("otel-causal")
        elif name in _MODULES:
            value = getattr(import_module(f"otel_causal.sdk.{_MODULES[name]}"), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
