"""What each step of a path was: a stage's own time, a phase of it, or a hop."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.latency.path import Path, Waits
from otel_causal.latency.requests import Requests
from otel_causal.latency.times import Times
from otel_causal.spans import table
from otel_causal.spans.kernels import Column, Records, factorize, joined, least_of_each, places_in
from otel_causal.spans.model import CLIENT, SERVER
from otel_causal.spans.table import DECODE, PREFILL, QUEUE, TRANSFER, has

KINDS = "stage", "request", "reply", "message", "first-token", "whole"
STAGE, REQUEST, REPLY, MESSAGE, FIRST_TOKEN, WHOLE = range(len(KINDS))
PHASES = {QUEUE: "queue", PREFILL: "prefill", TRANSFER: "transfer", DECODE: "decode"}
NO_PHASE = 255

LENGTH = np.dtype(
    [
        ("span", "i8"),  # that works, is called, replies, or takes the message
        ("reported", "f8"),
        ("corrected", "f8"),
        ("shorter", "f8"),  # by which the clocks allow it to be
        ("longer", "f8"),
        ("kind", "u1"),
        ("phase", "u1"),
    ],
    align=True,
)
_SUMMED = "reported", "corrected", "shorter", "longer"
# The spans of SGLang, and of llm-d's proxy.
_PHASE_OF_NAME = {
    "prefill_waiting": QUEUE,
    "decode_waiting": QUEUE,
    "prefill_forward": PREFILL,
    "chunked_prefill": PREFILL,
    "llm_d.pd_proxy.prefill": PREFILL,
    "prefill_transfer_kv_cache": TRANSFER,
    "decode_transferred": TRANSFER,
    "decode_forward": DECODE,
    "decode_loop": DECODE,
    "llm_d.pd_proxy.decode": DECODE,
}
_TRITONS_COMPUTE = "compute"


class Lengths(NamedTuple):
    on_the_path: Records
    apart: Records
    wholes: Records  # one for each request, by its root
    first_tokens: Records
    critical: Column  # the spans that a path meets


def lengths_in(requests: Requests, times: Times, timings: Records, threshold: int) -> Lengths:
    waits = Waits(requests, times, threshold)
    path, measurer = waits.path(), _Measurer(requests, times, waits, timings)
    on_the_path, apart = (
        measurer.steps(Path(*(column[chosen] for column in path)))
        for chosen in (~path.is_apart, path.is_apart)
    )
    outside = (times.outside > np.maximum(requests.resolution, threshold)).nonzero()[0]
    apart = joined([apart, _known(outside, times.outside[outside], NO_PHASE)])
    critical = np.append(path.first[~path.is_apart], path.second[~path.is_apart]) // 2
    return Lengths(on_the_path, apart, measurer.wholes(), measurer.first_tokens(), critical)


def _known(spans: Column, ns: Column, phase: Column | int) -> Records:
    """Parts of stages that one clock timed."""
    found = np.zeros(len(spans), LENGTH)
    found["span"], found["reported"], found["corrected"], found["phase"] = spans, ns, ns, phase
    return found


class _Measurer:
    def __init__(self, requests: Requests, times: Times, waits: Waits, timings: Records) -> None:
        self._requests, self._times, self._waits = requests, times, waits
        timed = places_in(requests.spans["serial"], timings["serial"])
        self._timed, self._timings = timed[timed >= 0], timings[timed >= 0]

    def _between(self, first: Column, second: Column, kind: Column | int, spans: Column) -> Records:
        times, found = self._times, np.zeros(len(first), LENGTH)
        found["span"], found["kind"], found["phase"] = spans, kind, NO_PHASE
        found["corrected"] = times.at[second] - times.at[first]
        found["reported"] = found["corrected"] - times.correction[second] + times.correction[first]
        found["shorter"], found["longer"] = times.doubts(first // 2, second // 2)
        return found

    def wholes(self) -> Records:
        roots = self._requests.is_root.nonzero()[0]
        return self._between(2 * roots, self._waits.last_moments(), WHOLE, roots)

    def first_tokens(self) -> Records:
        """From the start of the whole request. Of several, the user sees the last."""
        kind, root = self._timings["kind"], self._requests.root
        is_wanted = (kind == table.FIRST_TOKEN) | (kind == table.FIRST_TOKEN_OF_PARENT)
        spans, ns = self._timed[is_wanted], self._timings["ns"][is_wanted]
        since = np.where(kind[is_wanted] == table.FIRST_TOKEN, spans, self._requests.cause[spans])
        found = self._between(2 * root[spans], 2 * since, FIRST_TOKEN, spans)
        found["reported"] += ns
        found["corrected"] += ns
        return found[least_of_each(root[spans], -found["corrected"])]

    def steps(self, path: Path) -> Records:
        """The hops, and for each span the sum of its own time."""
        requests, waits = self._requests, self._waits
        earlier, later, is_start = path.first // 2, path.second // 2, path.second % 2 == 0
        is_call = self._calls()
        is_late_server = (waits.is_late & has(requests.spans, table.SHARED)[requests.cause])[later]
        # What mostly arrives after its sender's end is sent near that end, even if it comes sooner.
        is_on_its_way = (waits.is_late | (waits.share(waits.is_late) < 0.5))[later] | path.is_apart
        is_message = is_start & (waits.is_sent & waits.is_remote)[later] & is_on_its_way
        is_reply = ~is_start & is_call[earlier] & (requests.cause[earlier] == later)
        is_reply &= ~self._times.is_abandoned[earlier]
        kind = np.select(
            [is_start & is_call[later], is_reply, is_message], [REQUEST, REPLY, MESSAGE]
        )
        # In one process there is no hop, so work that begins after its cause ended was queued.
        is_queued = is_start & (kind == STAGE) & waits.is_late[later]
        is_causes = is_start & (kind == STAGE) & ~is_queued
        spans = np.select([is_reply, is_causes], [earlier, requests.cause[later]], later)
        found = self._between(path.first, path.second, kind, spans)
        found["phase"][is_queued | is_causes & self._is_tritons_compute()[later]] = QUEUE
        # A child on another clock takes from one side of a stage what it gives to the other.
        cancels = (kind == STAGE) & ~(waits.is_asynchronous[earlier] & (path.first % 2 == 1))
        found["shorter"][cancels] = found["longer"][cancels] = 0
        # A reused connection may name its first caller for ever.
        is_hop = (kind != STAGE) & ~(is_late_server & path.is_apart)
        return joined([found[is_hop], *self._in_phases(_summed(found[kind == STAGE]))])

    def _calls(self) -> Column:
        kind = self._requests.spans["kind"]
        is_call = (kind == SERVER) & (kind[self._requests.cause] == CLIENT)
        found: Column = is_call & self._waits.is_remote
        return found

    def _is_tritons_compute(self) -> Column:
        """Triton queues a request as its model's span begins, and takes it as `compute` begins."""
        requests = self._requests
        is_named = np.array([name == _TRITONS_COMPUTE for name in requests.names])[requests.name]
        found: Column = is_named & (requests.spans["kind"] == SERVER) & ~self._waits.is_remote
        return found

    def _in_phases(self, stages: Records) -> tuple[Records, Records]:
        """Attributes divide a span's own time, unless its children already show those phases."""
        requests, is_whole = self._requests, stages["phase"] == NO_PHASE
        by_name = np.array([_PHASE_OF_NAME.get(name, NO_PHASE) for name in requests.names])
        stages["phase"][is_whole] = by_name[requests.name[stages["span"][is_whole]]]
        place = places_in(np.where(is_whole, stages["span"], -1), self._timed)
        is_part = (place >= 0) & np.isin(self._timings["kind"], list(PHASES))
        place, parts = place[is_part], self._timings[is_part]
        told = np.bincount(place, parts["ns"], len(stages))[place]
        scale = np.minimum(stages["corrected"][place] / told.clip(1), 1)
        place, parts, ns = (column[scale > 0.5] for column in (place, parts, parts["ns"] * scale))
        for field in ("reported", "corrected"):
            stages[field] -= np.bincount(place, ns, len(stages))
        return stages, _known(stages["span"][place], ns, parts["kind"])


def _summed(steps: Records) -> Records:
    firsts, stage = factorize(steps["span"] << 8 | steps["phase"])
    found = steps.take(firsts)
    for field in _SUMMED:
        found[field] = np.bincount(stage, steps[field], len(firsts))
    return found
