"""Single requests, as the page draws them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from otel_causal.latency.requests import Requests
from otel_causal.latency.times import Times
from otel_causal.spans.kernels import Column, marked

_MOST_SPANS = 100


class Example(NamedTuple):
    trace_id: str
    spans: list[dict[str, Any]]
    more_spans: int


def examples_of(
    requests: Requests, times: Times, on_the_path: Column, roots: list[int]
) -> dict[int, Example]:
    is_on = marked(len(requests), on_the_path)
    wanted = marked(len(requests), np.array(roots))[requests.root].nonzero()[0]
    found = {}
    for root in roots:
        own = wanted[requests.root[wanted] == root]
        kept = own[(~is_on[own]).argsort(kind="stable")[:_MOST_SPANS]]
        kept = kept[times.start[kept].argsort(kind="stable")].tolist()
        spans = [_drawn(requests, times, span) | {"on_path": bool(is_on[span])} for span in kept]
        halves = (requests.spans[half][root] for half in ("trace_high", "trace_low"))
        trace_id = b"".join(half.tobytes() for half in halves).hex()
        found[root] = Example(trace_id, spans, len(own) - len(kept))
    return found


def _drawn(requests: Requests, times: Times, span: int) -> dict[str, Any]:
    start, end = times.reported[span].tolist()
    return {
        "name": requests.name_of(span),
        "service": requests.service_of(span),
        "clock": requests.origins[requests.origin[span]].clock,
        "start_ns": round(start),
        "end_ns": round(end),
        "shift_ns": round(times.correction[2 * span] - times.correction[2 * requests.root[span]]),
    }
