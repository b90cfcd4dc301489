"""`check` and `repair` as functions, for notebooks and CI. docs/python.md describes them."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal import units
from otel_causal.basics import InputError
from otel_causal.fields import at
from otel_causal.processor.capture import Capture, Findings
from otel_causal.processor.repair_capture import CaptureRepair, take_back
from otel_causal.report.objects import Report, report_of
from otel_causal.report.source_words import NO_TIME_SERVICES, nothing_found
from otel_causal.report.words import counted, listed, moment
from otel_causal.settings import Settings
from otel_causal.sources.backends.backend import Backend, is_address, trace_id_of, trace_in
from otel_causal.sources.files import files_in
from otel_causal.sources.spans import Scope, read_backend, read_files, read_time_services
from otel_causal.spans.encode import Run, whole
from otel_causal.spans.json_format import from_json, to_json
from otel_causal.spans.model import YEAR_2000

Source: TypeAlias = (
    "str | os.PathLike[str] | Backend | bytes | ExportTraceServiceRequest | Iterable[Source]"
)


def check(
    *sources: Source,
    reference: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    threshold_ns: int = Settings.threshold,
    resolution_ns: Mapping[str, int] | None = None,
    backdated: Iterable[str] = (),
    since_ns: int | None = None,
    until_ns: int | None = None,
    trace: str | None = None,
    prometheus: str | None = None,
) -> Report:
    """Find effects before their causes, and name the wrong clock.

    A source is the path of a file or a folder, a Backend or its address, an OTLP request as a
    message or as its bytes, or a list of those. Together they form one capture. Unusable input
    raises InputError.
    """
    settings = _settings(reference, ignore, threshold_ns, resolution_ns, backdated)
    settings = replace(settings, prometheus=prometheus)
    pages = [one for one in (trace, *sources) if isinstance(one, str) and trace_in(one)]
    scope = _scope(since_ns, until_ns, trace or next(iter(pages), None))
    capture = _read(sources or pages, Capture(settings), scope)
    report = report_of(examine(capture, scope))
    report.caveats.extend(notes_on(capture))
    return report


def repair(
    *sources: Source,
    reference: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    threshold_ns: int = Settings.threshold,
    resolution_ns: Mapping[str, int] | None = None,
    backdated: Iterable[str] = (),
    max_shift_ns: int = Settings.max_shift,
    undo: bool = False,
    since_ns: int | None = None,
    until_ns: int | None = None,
    trace: str | None = None,
) -> list[ExportTraceServiceRequest]:
    """New requests with every span of the sources, those of wrong clocks moved and marked.

    The sources are as for `check`, and are not changed. `undo` takes back an earlier repair.
    The period says what to fetch from a backend; other sources are repaired whole. With `trace`,
    only that trace is returned.
    """
    settings = _settings(reference, ignore, threshold_ns, resolution_ns, backdated, max_shift_ns)
    capture = Capture(settings, keep_bytes=True, raw_times=True)
    scope = _scope(since_ns, until_ns, trace)
    _read(sources, capture, scope)
    if undo:
        take_back(capture)
    else:
        CaptureRepair(capture, examine(capture, Scope(trace=scope.trace)))
    return [_message(runs) for runs in capture.requests(scope.trace)]


def refuse_an_empty_period(capture: Capture) -> None:
    """It must not pass for a healthy one."""
    if not capture.fetched[-1].traces:
        raise InputError(nothing_found(capture.fetched[-1]))


def notes_on(capture: Capture) -> Iterator[str]:
    """What was passed over in reading it."""
    if capture.bad_spans:
        yield f"Not judged: {counted(len(capture.bad_spans), 'span')} with bad ids."
    if capture.bad_stamps:
        yield f"Ignored {counted(capture.bad_stamps, 'malformed stamp')}."
    services = {origin.service for origin in capture.origins}
    known = {name for origin in capture.origins for name in origin.names}
    if absent := set(capture.settings.ignore) - known:
        names = (name for name in capture.processor.memory.labels.values if isinstance(name, bytes))
        if absent := absent - {name.decode(errors="replace") for name in names}:
            yield f"--ignore names no clock, service or span here: {listed(sorted(absent))}."
    if absent := capture.settings.quirks.resolution.keys() - services:
        yield f"--resolution names no service here: {listed(sorted(absent))}."


def examine(capture: Capture, scope: Scope, advance: Callable[[int], object] = int) -> Findings:
    """Refuses a period, a reference or a trace that the capture does not have."""
    since, until, trace = scope
    if since is not None and until is not None and since > until:
        raise InputError("the period ends before it begins")
    first, last = map(moment, capture.extent())
    if not capture.narrow(since, until, also=trace).spans:
        raise InputError(f"no span lies in that period; the capture runs from {first} to {last}")
    if capture.settings.prometheus:
        read_time_services(capture.settings.prometheus, capture)
    clocks = {origin.clock for origin in capture.origins}
    known = clocks | {origin.process_name for origin in capture.origins}
    for name in (one.clock for one in capture.settings.reference if one.clock not in known):
        raise InputError(f"the reference {name} is not among the clocks: {listed(sorted(clocks))}")
    findings = capture.examine(advance)
    if capture.settings.prometheus and not any(name in capture.time_services for name in clocks):
        findings.notes.append(NO_TIME_SERVICES)
    if trace:
        findings.asked = capture.one(trace)
        findings.survey.blame(findings.asked.violations)
    return findings


def _scope(since: int | None, until: int | None, trace: str | None = None) -> Scope:
    _check_nanoseconds(since_ns=since or 0, until_ns=until or 0)
    if any(0 < (time or 0) < YEAR_2000 for time in (since, until)):
        raise InputError("since_ns and until_ns are nanoseconds since 1970, as time.time_ns() is")
    since, until = (None if time is None else int(time) for time in (since, until))
    return Scope(since, until, None if trace is None else trace_id_of(str(trace)))


def _settings(
    reference: str | Iterable[str] | None,
    ignore: str | Iterable[str],
    threshold: int,
    resolution: Mapping[str, int] | None,
    backdated: Iterable[str],
    max_shift: int = Settings.max_shift,
) -> Settings:
    if not isinstance(resolution, Mapping | None):
        raise InputError(f"resolution_ns: expected a mapping by service, not {resolution!r}")
    resolutions = tuple((resolution or {}).items())
    _check_nanoseconds(threshold_ns=threshold, max_shift_ns=max_shift)
    for _, value in resolutions:
        _check_nanoseconds(resolution_ns=value)
    references = _names("reference", reference)
    try:
        known = tuple(map(units.reference, references))
    except ValueError as error:
        raise InputError(f"reference: {error}, not {reference!r}") from None
    return Settings(
        reference=known,
        threshold=threshold,
        resolution=resolutions,
        ignore=_names("ignore", ignore),
        backdated=_names("backdated", backdated),
        max_shift=max_shift,
    )


def _names(parameter: str, given: str | Iterable[str] | None) -> tuple[str, ...]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    names: tuple[Any, ...] = () if not given else (given,) if is_one else tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{parameter}: expected a name or a list of names, not {given!r}")
    return names


def _check_nanoseconds(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, int | np.integer) or not 0 <= value < 2**62:
            raise InputError(f"{name}: expected a whole number of nanoseconds, not {value!r}")


def _read(sources: Iterable[Source], capture: Capture, scope: Scope) -> Capture:
    for number, source in enumerate(_flattened(sources), 1):
        if isinstance(source, Path):
            read_files(files_in([source]), capture)
        elif isinstance(source, Backend):
            read_backend(source, capture, scope)
            refuse_an_empty_period(capture)
        else:
            with at(f"source {number} (for a file, pass its path)"):
                capture.add(source)
    if not capture.close().spans:
        raise InputError("no spans found")
    return capture


def _flattened(source: Any) -> Iterator[Path | Backend | bytes]:
    if isinstance(source, str) and (not source or "\n" in source or source[0] == "{"):
        raise InputError(f"a string must be the path of a file or a folder, not {source[:20]!r}")
    if isinstance(source, Backend):
        yield source
    elif isinstance(source, str) and is_address(source):
        yield Backend(source)
    elif isinstance(source, str | os.PathLike):
        yield Path(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        yield bytes(source)
    elif isinstance(source, ExportTraceServiceRequest):
        yield source.SerializeToString()
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | io.IOBase):
        for item in source:
            yield from _flattened(item)
    else:
        kind = type(source).__name__
        hint = "; encode_spans makes a request of the SDK's spans" * kind.endswith("Span")
        raise InputError(f"expected a path, an OTLP request or its bytes, not {kind}{hint}")


def _message(runs: list[Run]) -> ExportTraceServiceRequest:
    data = whole(runs)
    with suppress(DecodeError):
        return ExportTraceServiceRequest.FromString(data)
    # The stock class refuses text that is not UTF-8, which JSON reads as U+FFFD.
    return ExportTraceServiceRequest.FromString(
        from_json("traces", json.loads(to_json("traces", data)))
    )
