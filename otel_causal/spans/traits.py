"""What a span's attributes say about how to judge it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from otel_causal import attributes as names
from otel_causal.basics import MS, SECOND
from otel_causal.clocks.stamp import names_a_machine
from otel_causal.spans import table
from otel_causal.spans.attribute_columns import AttributeColumns, Keys
from otel_causal.spans.kernels import Column, Records, joined
from otel_causal.spans.model import CLIENT, YEAR_2000
from otel_causal.spans.table import LATEST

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
_WORDS = {
    "job": names.COLLECTIVE_JOB,
    "group": names.COLLECTIVE_GROUP,
    "operation": names.COLLECTIVE_OPERATION,
}
_SWITCHES = {
    "completes": names.COLLECTIVE_COMPLETES,
    "dense": names.COLLECTIVE_DENSE,
    "pending": names.COLLECTIVE_PENDING,
}
# Each with its value if it is absent, or None if it is needed.
_NUMBERS = {
    "sequence": (names.COLLECTIVE_SEQUENCE, None),
    "rank": (names.COLLECTIVE_RANK, None),
    "size": (names.COLLECTIVE_WORLD_SIZE, 0),
    "root": (names.COLLECTIVE_ROOT, -1),
    "step": (names.COLLECTIVE_STEP, table.NO_STEP),
    "peer": (names.COLLECTIVE_PEER, -1),
    "blocked": (names.COLLECTIVE_BLOCKED_NS, -1),
}
_OF_JOBS = *_WORDS.values(), *_SWITCHES.values(), *(key for key, _ in _NUMBERS.values())
# Each with its kind and its unit. The first four are those of vLLM and SGLang.
_TIMINGS = {
    "gen_ai.latency.time_in_queue": (table.QUEUE, SECOND),
    "gen_ai.latency.time_in_model_prefill": (table.PREFILL, SECOND),
    "gen_ai.latency.time_in_model_decode": (table.DECODE, SECOND),
    "gen_ai.latency.time_to_first_token": (table.FIRST_TOKEN, SECOND),
    "gen_ai.server.time_to_first_token": (table.FIRST_TOKEN, SECOND),
    "gen_ai.response.time_to_first_chunk": (table.FIRST_TOKEN, SECOND),
    "llm_d.pd_proxy.true_ttft_ms": (table.FIRST_TOKEN_OF_PARENT, MS),
    "ttft_ms": (table.FIRST_TOKEN, MS),  # Dynamo's
}
_DYNAMOS_ROLE = "disagg_role"
_SGLANGS_THREAD, _SGLANGS_HOST = "thread_label", "host_id"
_HOST_DIGITS = 8  # as in the names of SGLang's own spans
_OF_SERVERS = *_TIMINGS, _DYNAMOS_ROLE, _SGLANGS_THREAD, _SGLANGS_HOST
KEYS = Keys(
    [*_BACKDATED, *_ON_A_CLIENT, *_ON_A_SERVER, *_OWN, *_OF_JOBS, names.RECORDER, *_OF_SERVERS]
)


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


def hosts_of_threads(attributes: AttributeColumns, spans: Records) -> set[tuple[int, str]]:
    """Origins' labels, each with a machine. On any other span, `host_id` may mean anything."""
    if not len(rows := attributes.rows(_SGLANGS_THREAD)):
        return set()
    texts, numbers = attributes.text_column(_SGLANGS_HOST, len(spans))
    pairs = set(zip(spans["origin"][rows].tolist(), numbers[rows].tolist(), strict=True))
    return {(origin, texts[n][:_HOST_DIGITS]) for origin, n in pairs if names_a_machine(texts[n])}


def timings(attributes: AttributeColumns, spans: Records) -> Records:
    """One that is longer than its span is in some other unit, and is passed over."""
    found = [np.zeros(0, table.TIMING)]
    for key in filter(attributes.__contains__, _TIMINGS):
        (kind, unit), (rows, texts, numbers) = _TIMINGS[key], attributes.texts(key)
        ns = unit * np.array([*map(_number, texts)])[numbers]
        length = (spans["end"] - spans["start"])[rows]
        longest = LATEST if kind == table.FIRST_TOKEN_OF_PARENT else 1.1 * length + MS
        rows, ns, length = (column[(ns >= 0) & (ns <= longest)] for column in (rows, ns, length))
        found.append(_timings(spans, rows, kind, ns))
        if kind == table.FIRST_TOKEN and _DYNAMOS_ROLE in attributes:
            # A decode worker's first token waits for the cache that another worker has filled.
            roles, role = attributes.text_column(_DYNAMOS_ROLE, len(spans))
            before = np.where(np.array(roles) == "decode", table.TRANSFER, table.PREFILL)[
                role[rows]
            ]
            found.append(_timings(spans, rows, before, ns)[role[rows] > 0])
            found.append(_timings(spans, rows, table.DECODE, (length - ns).clip(0))[role[rows] > 0])
    return joined(found)


def _timings(spans: Records, rows: Column, kind: Column | int, ns: Column) -> Records:
    found = np.zeros(len(rows), table.TIMING)
    found["serial"], found["kind"], found["ns"] = spans["serial"][rows], kind, ns
    return found


def _number(text: str) -> float:
    try:
        return min(float(text), LATEST)
    except ValueError:
        return -1


def collectives(
    attributes: AttributeColumns,
    spans: Records,
    statuses: Column,
    labelled: Callable[[list[str]], Column],
) -> Records:
    """A span that lacks a part of the marking stays an ordinary one."""
    found, is_whole = np.zeros(len(spans), table.COLLECTIVE), spans["start"] >= YEAR_2000
    for field in ("serial", "id", "start", "end", "origin"):
        found[field] = spans[field]
    found["trace"], found["failed"] = table.trace_keys(spans), statuses == ERROR
    for field, key in _WORDS.items():
        texts, numbers = attributes.text_column(key, len(spans))
        found[field] = labelled(texts)[numbers]
        is_whole &= np.array([bool(text) or field == "group" for text in texts])[numbers]
    for field, key in _SWITCHES.items():
        found[field][attributes.rows_where(key, "true".__eq__)] = True
    for field, (key, absent) in _NUMBERS.items():
        values, is_set = attributes.integers(key, len(spans))
        found[field] = np.where(is_set, values, absent or 0)
        is_whole &= is_set | (absent is not None)
    found["size"][found["peer"] >= 0] = 2
    return found.compress(is_whole & (found["size"] != 0))
