"""Ask Prometheus which counters of a host, NIC or switch moved in a period."""

from __future__ import annotations

import json
import math
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from http.client import HTTPException, InvalidURL, responses
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes, urlencode, urlsplit
from urllib.request import Request, urlopen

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

TIMEOUT_S = 5.0
# A change shows only at the next scrape, and a profile is often shorter than the wait for it.
_SCRAPE_S = 60
_POINTS = 60
_MOST_BYTES = 2**26
_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_SELECTOR = re.compile(
    r"""([a-zA-Z_:][a-zA-Z0-9_:]*)?\s*(?:\{((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^{}"'])*)\})?"""
)
_NOT_PROMETHEUS = "the answer is not from Prometheus's API"


class CountersUnavailable(Exception):
    """Its text gives the cause, and no secret from the URL."""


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
    queries = {title: _narrowed(selector, labels) for title, selector in counters.items()}
    since = since_ns // 10**9
    step = math.ceil((max(until_ns / 1e9 - since, 0) + _SCRAPE_S) / _POINTS)
    # Points, not increase(): that needs two scrapes in the period, and one metric name.
    grid = {"start": since - _POINTS * step, "end": since + _POINTS * step, "step": step}
    found = []
    for title, query in queries.items():
        answer = _ask(url, {"query": query, **grid})
        during, before = _totals(answer, grid["start"], since)
        found.append(Moved(title, query, during, before, _stands_out(during or 0, before or 0)))
    return found


def _stands_out(during: float, before: float) -> bool:
    """More than doubled, and by more than chance gives a small count."""
    return during > 2 * before + 3 * math.sqrt(before)


def _narrowed(selector: str, labels: Mapping[str, str]) -> str:
    parts = _SELECTOR.fullmatch(selector.strip())
    if not parts or not any(parts.groups()):
        raise CountersUnavailable(f"{selector!r} is not a metric's name or a selector")
    matchers = [*(_matcher(name, value) for name, value in labels.items()), parts[2]]
    return f"{parts[1] or ''}{{{','.join(filter(None, matchers))}}}"


def _matcher(name: str, value: str) -> str:
    if not _LABEL.fullmatch(name):
        raise CountersUnavailable(f"{name!r} is not a label's name")
    if name == "instance":  # Prometheus puts the exporter's port after the host
        return f"instance=~{_quoted(re.escape(value) + '(:[0-9]+)?')}"
    return f"{name}={_quoted(value)}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _totals(answer: Any, start: int, since: int) -> tuple[float | None, float | None]:
    try:
        changes = [change for one in answer["data"]["result"] for change in _changes(one, start)]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise CountersUnavailable(_NOT_PROMETHEUS) from None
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


def _ask(url: str, parameters: Mapping[str, object]) -> Any:
    try:
        with urlopen(_request(url, parameters), timeout=TIMEOUT_S) as reply:
            body = reply.read(_MOST_BYTES)
    except HTTPError as error:
        raise CountersUnavailable(_refusal(error)) from None
    except (ValueError, InvalidURL):
        # Their own words may quote a password.
        raise CountersUnavailable("the URL is not of the form http://HOST:9090") from None
    except OSError as error:
        raise CountersUnavailable(_unreachable(error)) from None
    except HTTPException:
        raise CountersUnavailable(_NOT_PROMETHEUS) from None
    if len(body) == _MOST_BYTES:
        raise CountersUnavailable(f"{parameters['query']} matches too many series")
    return _parsed(body)


def _request(url: str, parameters: Mapping[str, object]) -> Request:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    credentials, _, address = parts.netloc.rpartition("@")
    query = "&".join(filter(None, [parts.query, urlencode(parameters)]))
    request = Request(
        f"{parts.scheme}://{address}{parts.path.rstrip('/')}/api/v1/query_range?{query}"
    )
    if credentials:
        basic = b64encode(unquote_to_bytes(credentials)).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    return request


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise CountersUnavailable(_NOT_PROMETHEUS) from None


def _refusal(error: HTTPError) -> str:
    status = f"Prometheus answered {error.code} {responses.get(error.code, '')}".strip()
    # Only Prometheus's own verdict on a query is quoted: a proxy's page may repeat the URL.
    try:
        with error:
            answer = json.loads(error.read(2**16))
        is_about_query = answer["errorType"] in ("bad_data", "execution", "timeout")
        return f"{status}: {answer['error'][:200]}" if is_about_query else status
    except (OSError, HTTPException, LookupError, TypeError, ValueError):
        return status


def _unreachable(error: OSError) -> str:
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, TimeoutError):
        return f"Prometheus gave no answer in {TIMEOUT_S:g} s"
    return f"cannot reach Prometheus: {getattr(cause, 'strerror', None) or 'the connection failed'}"
