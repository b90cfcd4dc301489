"""Move log records and exemplars with the spans of their clock, and take that back.

Each gets the attribute that a moved span has. The points of metrics stay, since a backend refuses
a series whose time runs backwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from otel_causal import attributes as names
from otel_causal.spans.encode import runs_of, whole
from otel_causal.spans.schema import WHOLE_RECORDS, Signal
from otel_causal.spans.shift import moved_time, put_attribute
from otel_causal.spans.values import as_integer

# From a record's trace id and its time to its shift.
Shifter = Callable[[bytes, int], int]

_KEY = names.SHIFT_NS.encode()


class Moved(NamedTuple):
    request: bytes
    records: int


class _Timed(NamedTuple):
    """A log record or an exemplar."""

    message: Any
    attributes: Any
    times: tuple[str, ...]  # the names of its fields, the best first

    @property
    def marks(self) -> list[Any]:
        return [pair for pair in self.attributes if pair.key == _KEY]

    @property
    def time(self) -> int:
        return next(filter(None, (getattr(self.message, field) for field in self.times)), 0)

    def move(self, by: int) -> None:
        for field in self.times:
            setattr(self.message, field, moved_time(getattr(self.message, field), by))


def shifted(signal: Signal, data: bytes, shifter_for: Callable[[bytes], Shifter | None]) -> Moved:
    """`shifter_for` is given each resource. What has been moved already stays."""

    def editor_for(resource: bytes) -> Callable[[_Timed], bool] | None:
        shifter = shifter_for(resource)
        return shifter and (lambda timed: _shift(timed, shifter))

    return _edited(signal, data, editor_for)


def unshifted(signal: Signal, data: bytes) -> Moved:
    return _edited(signal, data, lambda _: _unshift) if _KEY in data else Moved(data, 0)


def _shift(timed: _Timed, shifter: Shifter) -> bool:
    if timed.marks or not timed.time or not (by := shifter(timed.message.trace_id, timed.time)):
        return False
    timed.move(by)
    put_attribute(timed.attributes, names.SHIFT_NS, by)
    return True


def _unshift(timed: _Timed) -> bool:
    for mark in (marks := timed.marks):
        timed.move(-(as_integer(mark.value) or 0))
        timed.attributes.remove(mark)
    return bool(marks)


def _edited(
    signal: Signal, data: bytes, editor_for: Callable[[bytes], Callable[[_Timed], bool] | None]
) -> Moved:
    """Only the records that change are encoded anew."""
    runs, count = runs_of(data), 0
    for (resource, _), records in runs:
        if edit := editor_for(resource):
            for number, record in enumerate(records):
                message = WHOLE_RECORDS[signal].FromString(record)
                if changes := sum(map(edit, _timed_in(signal, message))):
                    records[number] = message.SerializeToString()
                    count += changes
    return Moved(whole(runs) if count else data, count)


def _timed_in(signal: Signal, record: Any) -> Iterator[_Timed]:
    if signal == "logs":
        yield _Timed(record, record.attributes, ("time_unix_nano", "observed_time_unix_nano"))
    elif (kind := record.WhichOneof("data")) not in (None, "summary"):
        for point in getattr(record, kind).data_points:
            for exemplar in point.exemplars:
                yield _Timed(exemplar, exemplar.filtered_attributes, ("time_unix_nano",))
