"""Read node_exporter's bounds on each clock's error, and kube-state-metrics' node of each pod."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from otel_causal.basics import SECOND, InputError
from otel_causal.fields import at
from otel_causal.skew.survey import UNSYNCHRONISED
from otel_causal.skew.time_services import Claim
from otel_causal.sources.backends.backend import Backend, is_address
from otel_causal.sources.backends.client import Client, Unexpected, run_to_its_end
from otel_causal.sources.backends.detect import expecting_its_shape

_SHORTEST_STEP, _MOST_POINTS = 5, 240  # in seconds, and of a series
_ERRORS = "max by (instance, node) (max_over_time(node_timex_maxerror_seconds[{seconds}s]))"
_NAMES = "group by (instance, nodename) (last_over_time(node_uname_info[{seconds}s]))"
_PODS = 'group by (pod, node, host_ip) (last_over_time(kube_pod_info{{node!=""}}[{seconds}s]))'
_LEAST_LOOKBACK = 120  # seconds, which has a scrape in it

Labels = dict[str, str]
_Result = TypeVar("_Result")


class Readings(NamedTuple):
    claims: list[tuple[str, Claim]]  # under each name that its machine goes by
    nodes: dict[str, str]  # by pod
    step: int


class Prometheus:
    def __init__(self, url: str, ca_file: Path | None, timeout: int) -> None:
        if not is_address(url):
            raise InputError("--prometheus: expected an address such as http://prometheus:9090")
        self.client = Client(Backend(url, ca_file=ca_file, timeout_ns=timeout), tell=id)

    def read_once(self, since: int, until: int) -> Readings:
        with at(f"--prometheus {self.client.root}"):
            return self.once(partial(self.read, since, until))

    def once(self, job: Callable[[], Awaitable[_Result]]) -> _Result:
        async def connected() -> _Result:
            async with self.client:
                return await job()

        return run_to_its_end(connected())

    async def read(self, since: int, until: int) -> Readings:
        start, end = since // SECOND, until // SECOND
        step = max(math.ceil((end - start) / _MOST_POINTS), _SHORTEST_STEP)
        seconds = max(end - start, _LEAST_LOOKBACK)
        grid = {"start": end - (end - start) // step * step, "end": end, "step": step}
        try:
            with expecting_its_shape():
                errors = await self.ask("query_range", _ERRORS.format(seconds=step), **grid)
                hosts = await self._labels(_NAMES.format(seconds=seconds), end)
                pods = await self._labels(_PODS.format(seconds=seconds), end)
                claims = [*_claims(errors, hosts, pods, step)]
                nodes = _unambiguous((pod["pod"], pod["node"]) for pod in pods if "pod" in pod)
        except Unexpected as answer:
            is_another = answer.status in (200, 404)
            raise InputError(f"{'this is not a Prometheus API: ' * is_another}{answer}") from None
        return Readings(claims, nodes, step * SECOND)

    async def ask(self, route: str, query: str, **parameters: int) -> Any:
        reply = await self.client.get(f"/api/v1/{route}", {"query": query, **parameters})
        return reply["data"]["result"]

    async def _labels(self, query: str, time: int) -> list[Labels]:
        return [series["metric"] for series in await self.ask("query", query, time=time)]


def _claims(
    errors: list[Any], hosts: list[Labels], pods: list[Labels], step: int
) -> Iterator[tuple[str, Claim]]:
    """A point holds the scrapes of the step before it, so it is dated at that step's start."""
    machines = _machines([series["metric"] for series in errors], hosts, pods)
    for series in errors:
        for time, text in series["values"]:
            seconds = float(text)
            is_sane = 0 <= seconds < UNSYNCHRONISED / SECOND
            error = round(seconds * SECOND) if is_sane else UNSYNCHRONISED
            claim = Claim(round((float(time) - step) * SECOND), error)
            yield from ((name, claim) for name in machines[series["metric"].get("instance", "")])


def _machines(
    targets: list[Labels], hosts: list[Labels], pods: list[Labels]
) -> dict[str, list[str]]:
    """For each instance, the names that its spans may give it, less those that others have too."""
    node_at = {pod.get("host_ip"): pod["node"] for pod in pods}
    names = []
    for labels in (*targets, *hosts):
        instance = labels.get("instance", "")
        address = (instance.rpartition(":")[0] or instance).strip("[]")
        for name in (labels.get("nodename"), labels.get("node"), address, node_at.get(address)):
            names += [(one, instance) for one in _with_its_short_form(name)] if name else []
    found = defaultdict(list)
    for name, instance in _unambiguous(names).items():
        found[instance].append(name)
    return found


def _with_its_short_form(name: str) -> set[str]:
    short = name.partition(".")[0]
    return {name} if short.isdecimal() else {name, short}


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    values = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: own.pop() for key, own in values.items() if len(own) == 1}
