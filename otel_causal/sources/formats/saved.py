"""The line with which a file says that it has only some of a backend's traces.

It is an empty OTLP request with one unknown key, which any other reader passes over.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from otel_causal.basics import InputError
from otel_causal.processor.capture import Fetched

KEY = "causal.fetched"
_VERSION = 2  # the first had no such line
_LATEST_TIME = 2**63


class Coverage(bytes):
    """An empty request, in place of that line."""

    fetched: Fetched


def coverage_lines(sources: Iterable[Fetched]) -> Iterator[str]:
    for fetched in sources:
        if fetched.is_sample or fetched.missing:
            fields = {"version": _VERSION, **asdict(fetched)}
            del fields["trace_url"]  # a file must not choose where a page's links lead
            yield json.dumps({"resourceSpans": [], KEY: fields}) + "\n"


def coverage_in(fields: Any) -> Coverage:
    match fields:
        case {
            "version": version,
            "backend": str(backend),
            "url": str(url),
            "since": int(since),
            "until": int(until),
            "services": list(services),
            "traces": int(traces),
            "is_sample": bool(is_sample),
            "missing": list(missing),
        } if version == _VERSION and 0 <= since <= until < _LATEST_TIME:
            services, missing = [*map(str, services)], [*map(str, missing)]
            found = Coverage()
            found.fetched = Fetched(
                backend, url, since, until, services, traces, is_sample, missing, None
            )
            return found
    raise InputError(f"{KEY} is damaged, or was written by a later release")
