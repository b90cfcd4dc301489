"""What a span's attributes say about how to judge it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from otel_causal import attributes as names
from otel_causal.basics import MS, SECOND
from otel_causal.spans import table
from otel_causal.spans.attribute_columns import AttributeColumns, Keys
from otel_causal.spans.kernels import Column, Records, joined
from otel_causal.spans.model import CLIENT, Collective

ERROR = 2
PAGE_LOADS = ("documentload", "documentfetch")  # Zipkin stores names in lower case

_Tests = dict[str, Callable[[str], bool]]
_BACKDATED: _Tests = {
    "messaging.operation.type": "receive".__eq__,
    "messaging.operation": "receive".__eq__,
    "faas.coldstart": "true".__eq__,
}
# Signs that a call's client may not have waited for its server.
_ON_A_CLIENT: _Tests = {
    "http.response.status_code": lambda code: code == "202" or code >= "400",
    "http.status_code": lambda code: code in ("0", "202") or code >= "400",
    "rpc.grpc.status_code": lambda code: code != "0",
    "rpc.response.status_code": lambda code: code not in ("0", "OK"),
    "rpc.status_code": lambda code: code not in ("0", "OK"),
    "error.type": bool,
    "error": lambda flag: flag != "false",
    "canceled": lambda flag: flag != "false",  # Envoy
    "messaging.system": bool,
}
_REPLY_CODES: _Tests = {key: bool for key in _ON_A_CLIENT if key.endswith("status_code")}
_ON_A_SERVER: _Tests = {"opentracing.ref_type": "follows_from".__eq__}
_OWN = (
    names.HLC_START,
    names.RECEIVED,
    names.RECEIVED_AT,
    names.SHIFT_NS,
    names.CLOCK,
    names.HOST,
    names.ALIAS,
)
_WORDS = (
    names.COLLECTIVE_JOB,
    names.COLLECTIVE_GROUP,
    names.COLLECTIVE_OPERATION,
    names.COLLECTIVE_COMPLETES,
    names.COLLECTIVE_DENSE,
    names.COLLECTIVE_PENDING,
)
_NUMBERS = (
    names.COLLECTIVE_SEQUENCE,
    names.COLLECTIVE_RANK,
    names.COLLECTIVE_WORLD_SIZE,
    names.COLLECTIVE_ROOT,
    names.COLLECTIVE_STEP,
    names.COLLECTIVE_PEER,
    names.COLLECTIVE_BLOCKED_NS,
)
# In seconds. The first four are vLLM's; the last is OpenTelemetry's convention for clients.
_TIMINGS = {
    "gen_ai.latency.time_in_queue": table.QUEUE,
    "gen_ai.latency.time_in_model_prefill": table.PREFILL,
    "gen_ai.latency.time_in_model_decode": table.DECODE,
    "gen_ai.latency.time_to_first_token": table.FIRST_TOKEN,
    "gen_ai.server.time_to_first_token": table.FIRST_TOKEN,
    "gen_ai.response.time_to_first_chunk": table.FIRST_TOKEN,
}
KEYS = Keys([*_BACKDATED, *_ON_A_CLIENT, *_ON_A_SERVER, *_OWN, *_WORDS, *_NUMBERS, *_TIMINGS])


def backdated(attributes: AttributeColumns, count: int) -> Column:
    return _any(_BACKDATED, attributes, count)


def unanswered(attributes: AttributeColumns, kinds: Column, statuses: Column) -> Column:
    as_client = (statuses == ERROR) | _any(_ON_A_CLIENT, attributes, len(kinds))
    as_server = _any(_ON_A_SERVER, attributes, len(kinds))
    found: Column = (kinds == CLIENT) & as_client | (kinds != CLIENT) & as_server
    return found


def replied(attributes: AttributeColumns, count: int) -> Column:
    return _any(_REPLY_CODES, attributes, count)


def _any(tests: _Tests, attributes: AttributeColumns, count: int) -> Column:
    found = np.zeros(count, bool)
    for key, is_so in tests.items():
        if key in attributes:
            found[attributes.rows_where(key, is_so)] = True
    return found


def timings(attributes: AttributeColumns, spans: Records) -> Records:
    """One that is longer than its span is in some other unit, and is passed over."""
    found = [np.zeros(0, table.TIMING)]
    for key in filter(attributes.__contains__, _TIMINGS):
        rows, texts, numbers = attributes.texts(key)
        some = np.zeros(len(rows), table.TIMING)
        some["serial"], some["kind"] = spans["serial"][rows], _TIMINGS[key]
        some["ns"] = np.array([*map(_nanoseconds, texts)])[numbers]
        longest = 1.1 * (spans["end"] - spans["start"])[rows] + MS
        found.append(some[(some["ns"] >= 0) & (some["ns"] <= longest)])
    return joined(found)


def _nanoseconds(seconds: str) -> float:
    try:
        return float(seconds) * SECOND
    except ValueError:
        return -1


def collectives(
    attributes: AttributeColumns, statuses: Column, rows: Column
) -> Iterator[Collective | None]:
    """One for each of these rows. A span that lacks a part of the marking stays an ordinary one."""
    columns: list[list[Any]] = []
    for key in _WORDS:
        texts, numbers = attributes.text_column(key, len(statuses))
        columns.append([texts[number] for number in numbers[rows].tolist()])
    for key in _NUMBERS:
        values, is_set = attributes.integers(key, len(statuses))
        columns.append(np.ma.array(values[rows], mask=~is_set[rows]).tolist())
    for row, failed in zip(
        zip(*columns, strict=True), (statuses[rows] == ERROR).tolist(), strict=True
    ):
        job, group, operation, completes, dense, pending, *given = row
        sequence, rank, size, root, step, peer, blocked = given
        size = size if peer is None else 2
        if not job or not operation or sequence is None or rank is None or not size:
            yield None
        else:
            more = root, dense == "true", step, failed, peer, blocked, pending == "true"
            yield Collective(
                job, group, operation, sequence, rank, size, completes == "true", *more
            )
