"""The spans in a set of files, or in a backend."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from otel_causal.basics import SECOND
from otel_causal.fields import at
from otel_causal.processor.capture import Capture
from otel_causal.skew.time_services import TimeServices
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.files import Progress, opened
from otel_causal.sources.formats.detect import OtherSignal, requests_in
from otel_causal.sources.formats.gaps import Gap
from otel_causal.sources.formats.saved import Coverage
from otel_causal.spans.json_format import from_json

_SCRAPES = 120 * SECOND


class Scope(NamedTuple):
    """Which traces the user wants."""

    since: int | None = None
    until: int | None = None
    trace: str | None = None  # the one to explain, in hex


def read_backend(
    backend: Backend,
    into: Capture,
    scope: Scope,
    on_trace: Callable[[Any], object] = id,
    tell: Callable[[str], object] = id,
    is_saved: bool = False,
) -> None:
    from otel_causal.sources.backends.fetch import Fetch  # aiohttp is slow to load

    Fetch(backend, into, *scope, on_trace, tell, is_saved or into.keep_bytes).run()


def read_time_services(url: str, into: Capture) -> None:
    """For the period of its spans, and a scrape or two on either side."""
    from otel_causal.sources.backends.prometheus import Prometheus

    prometheus = Prometheus(url, into.settings.ca_file, into.settings.timeout)
    first, last = into.usual_extent()
    until = min(last + _SCRAPES, time.time_ns())
    readings = prometheus.read_once(min(first, until) - _SCRAPES, until)
    into.time_services = TimeServices(readings.step)
    into.time_services.add(readings.claims)
    into.processor.scanner.origins.place_pods(readings.nodes)
    into.close()


def read_files(files: list[Path], into: Capture, progress: Progress | None = None) -> None:
    for path in files:
        with opened(path, progress) as stream:
            for place, request in requests_in(stream):
                with at(place):
                    into.add(request)
                    if isinstance(request, OtherSignal) and into.keep_bytes:
                        data = from_json(request.signal, request.document)
                        into.other_signals.append((request.signal, data))
                if isinstance(request, Gap):
                    into.gaps[request.lack] += 1
                if isinstance(request, Coverage) and request.fetched not in into.fetched:
                    into.fetched.append(request.fetched)
