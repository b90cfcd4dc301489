"""Ask Prometheus which counters of a host, NIC or switch moved in a period."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from otel_causal.basics import SECOND, InputError

# Of node_exporter, with mlx5's names for what it takes from ethtool, and of dcgm-exporter.
_XID = "DCGM_FI_DEV_XID_ERRORS"
DEFAULT_COUNTERS: Mapping[str, str] = {
    "PFC pauses": '{__name__=~"node_ethtool_(received|transmitted)_prio[0-7]_pause"}',
    "ECN marks": "node_infiniband_np_ecn_marked_roce_packets_received_total",
    "Retransmits": (
        '{__name__=~"node_infiniband_roce_adp_retransmits_total|node_netstat_Tcp_RetransSegs"}'
    ),
    "FEC errors": "node_ethtool_received_corrected_bits_phy",
    "Xid": _XID,
}

TIMEOUT = 5 * SECOND
# A change shows only at the next scrape, and a profile is often shorter than the wait for it.
_SCRAPE_S = 60
_POINTS = 60
_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_SELECTOR = re.compile(
    r"""([a-zA-Z_:][a-zA-Z0-9_:]*)?\s*(?:\{((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^{}"'])*)\})?"""
)


class Moved(NamedTuple):
    """The change in the period and in the one before it; None where no series shows it."""

    title: str
    query: str
    during: float | None
    before: float | None
    moved: bool


def read_counters(
    url: str, counters: Mapping[str, str], labels: Mapping[str, str], since_ns: int, until_ns: int
) -> list[Moved]:
    """`counters` maps titles to selectors; `labels` narrows each to one element's series."""
    from otel_causal.sources.backends.detect import expecting_its_shape  # aiohttp is slow to load
    from otel_causal.sources.backends.prometheus import Prometheus

    queries = {title: _narrowed(selector, labels) for title, selector in counters.items()}
    since = since_ns // 10**9
    step = math.ceil((max(until_ns / 1e9 - since, 0) + _SCRAPE_S) / _POINTS)
    # Points, not increase(): that needs two scrapes in the period, and one metric name.
    grid = {"start": since - _POINTS * step, "end": since + _POINTS * step, "step": step}
    found = []
    for title, query in queries.items():
        prometheus = Prometheus(url, None, TIMEOUT)
        with expecting_its_shape():
            answer = prometheus.once(partial(prometheus.ask, "query_range", query, **grid))
            during, before = _totals(answer, grid["start"], since)
        found.append(Moved(title, query, during, before, _stands_out(during or 0, before or 0)))
    return found


def _stands_out(during: float, before: float) -> bool:
    """More than doubled, and by more than chance gives a small count."""
    return during > 2 * before + 3 * math.sqrt(before)


def _narrowed(selector: str, labels: Mapping[str, str]) -> str:
    parts = _SELECTOR.fullmatch(selector.strip())
    if not parts or not any(parts.groups()):
        raise InputError(f"{selector!r} is not a metric's name or a selector")
    matchers = [*(_matcher(name, value) for name, value in labels.items()), parts[2]]
    return f"{parts[1] or ''}{{{','.join(filter(None, matchers))}}}"


def _matcher(name: str, value: str) -> str:
    if not _LABEL.fullmatch(name):
        raise InputError(f"{name!r} is not a label's name")
    if name == "instance":  # Prometheus puts the exporter's port after the host
        return f"instance=~{_quoted(re.escape(value) + '(:[0-9]+)?')}"
    return f"{name}={_quoted(value)}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _totals(answer: Any, start: int, since: int) -> tuple[float | None, float | None]:
    changes = [change for one in answer for change in _changes(one, start)]
    during = [amount for at, amount in changes if at > since]
    before = [amount for at, amount in changes if at <= since]
    return sum(during) if during else None, sum(before) if before else None


def _changes(series: Any, start: int) -> Iterator[tuple[float, float]]:
    """When the series changed, and by how much."""
    points = [(float(at), float(value)) for at, value in series["values"]]
    points = [(at, value) for at, value in points if 0 <= value < math.inf]
    if series["metric"].get("__name__") != _XID:
        for (_, old), (at, new) in pairwise(points):
            yield at, new - old if new >= old else new  # a fall is a restart from zero
        return
    # A gauge of the last error's code. The code may be a label too, so a new series is an error.
    if points and points[0][0] > start:
        points.insert(0, (start, 0))
    for (_, old), (at, new) in pairwise(points):
        yield at, float(new not in (0, old))
