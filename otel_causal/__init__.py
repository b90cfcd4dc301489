"""Finds, explains and repairs clock skew in OpenTelemetry traces."""

from importlib import import_module
from typing import TYPE_CHECKING

# `import *` gives the add-on alone, so that it loads no numpy into an application.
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
    from otel_causal.basics import InputError as InputError
    from otel_causal.library import check as check
    from otel_causal.library import repair as repair
    from otel_causal.report.objects import Report as Report
    from otel_causal.sdk.carrier import context_from_bytes, context_to_bytes
    from otel_causal.sdk.collective import collective
    from otel_causal.sdk.decorator import causal_span
    from otel_causal.sdk.instrumentor import instrument, uninstrument
    from otel_causal.sources.backends.backend import Backend as Backend

    __version__: str
else:
    # Loaded on first use: the command line shares this package, and importing OpenTelemetry
    # both takes time and fails on an OTEL_PROPAGATORS that was meant for the application.
    # An application, in turn, must not load numpy.
    _MODULES = {
        "Backend": "sources.backends.backend",
        "InputError": "basics",
        "Report": "report.objects",
        "check": "library",
        "repair": "library",
        "causal_span": "sdk.decorator",
        "collective": "sdk.collective",
        "context_from_bytes": "sdk.carrier",
        "context_to_bytes": "sdk.carrier",
        "instrument": "sdk.instrumentor",
        "uninstrument": "sdk.instrumentor",
    }

    def __getattr__(name):
        if name == "__version__":
            value = import_module("importlib.metadata").version("otel-causal")
        elif name in _MODULES:
            value = getattr(import_module(f"otel_causal.{_MODULES[name]}"), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__():
        return sorted({*globals(), *__all__, *_MODULES})
