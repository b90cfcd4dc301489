"""Which clock a resource reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Address

from cachetools import LRUCache

from otel_causal import attributes as names
from otel_causal.clocks.stamp import names_a_machine
from otel_causal.settings import Quirks
from otel_causal.spans.model import Origin
from otel_causal.spans.table import Labels
from otel_causal.spans.values import Attributes, integer, of_resource, text

_WEAKER_KEYS = (
    names.HOST,
    "host.id",
    "host.ip",
    "k8s.pod.ip",
    "net.host.ip",
    "ip",
    "k8s.pod.name",
    "k8s.pod.uid",
    "faas.instance",
    "aws.ecs.task.arn",
    "aws.ecs.task.id",
    "container.id",
    "service.instance.id",
)
_READABLE_KEYS = names.HOST, "k8s.pod.name"
_PHONES = {"android", "harmonyos", "ios", "ipados", "iphone os", "tvos", "visionos", "watchos"}
_MOST_NAMES = 100_000


class Origins:
    """Machines that share a name but not a `host.id` become `name#id`, once two have been seen."""

    def __init__(self, quirks: Quirks, labels: Labels) -> None:
        self._quirks, self._labels = quirks, labels
        self._nodes: Mapping[str, str] = {}  # by pod
        self._machines = LRUCache[str, str](_MOST_NAMES)  # by name; empty if there are several
        # By process, where only its spans name its machine; None if replicas look alike.
        self._named_by_spans = LRUCache[int, Origin | None](_MOST_NAMES)
        self._hosts = LRUCache[int, str](_MOST_NAMES)  # by process; empty if there are several

    def make(self, header: bytes, span_clock: str, span_host: str, alias: str) -> Origin:
        origin = origin_of(self._quirks, header, span_clock, span_host)
        origin = self._on_its_node(self._on_its_host(self._told_apart(origin)))
        if alias and origin.named:
            self._labels.aliases[alias] = origin.clock
        if span_clock or span_host:
            first = self._named_by_spans.setdefault(origin.process, origin)
            if first and first.clock != origin.clock:
                self._named_by_spans[origin.process] = None
        return origin

    def of_resource(self, header: bytes) -> Origin:
        """For logs and metrics, which the add-on does not stamp."""
        origin = self.make(header, "", "", "")
        return self._named_by_spans.get(origin.process) or origin

    def place_pods(self, nodes: Mapping[str, str]) -> None:
        """A pod reads its node's clock. This also holds for the spans that have been read."""
        self._nodes = nodes
        self._revise(self._on_its_node)

    def note_hosts(self, hosts: Iterable[tuple[int, str]]) -> None:
        """SGLang names a process's machine on only a few of its spans. That holds for them all."""
        has_news = False
        for process, host in hosts:
            if (known := self._hosts.get(process)) not in ("", host):
                self._hosts[process], has_news = "" if known else host, True
        if has_news:
            self._revise(self._on_its_host)

    def _revise(self, revised: Callable[[Origin], Origin]) -> None:
        values = self._labels.values
        for number, origin in enumerate(values):
            if isinstance(origin, Origin):
                values[number] = revised(origin)

    def _on_its_host(self, origin: Origin) -> Origin:
        host = self._hosts.get(origin.process)
        if host is None or (origin.named and not origin.is_an_id):
            return origin
        return replace(origin, clock=host or origin.service, named=bool(host), is_an_id=bool(host))

    def _on_its_node(self, origin: Origin) -> Origin:
        node = self._nodes.get(pod := origin.pod or origin.clock, origin.clock)
        if node == origin.clock or not origin.named:
            return origin
        return replace(origin, clock=node, pod=pod, is_an_id=False)

    def _told_apart(self, origin: Origin) -> Origin:
        if not origin.machine:
            return origin
        known = self._machines.setdefault(origin.clock, origin.machine)
        if known not in ("", origin.machine):
            self._machines[origin.clock] = ""
            self._revise(
                lambda one: _with_its_id(one) if one.machine and one.clock == origin.clock else one
            )
        return origin if known == origin.machine else _with_its_id(origin)


def _with_its_id(origin: Origin) -> Origin:
    return replace(origin, clock=f"{origin.clock}#{origin.machine}")


def origin_of(quirks: Quirks, header: bytes, span_clock: str, span_host: str) -> Origin:
    """The origin of spans under this resource, given their own clock attributes."""
    resource, device, process = _read(header)

    def machine_in(candidates: tuple[str, ...]) -> str | None:
        values = (_name(resource, key) for key in candidates)
        return next(filter(names_a_machine, values), None)

    own_clock, own_host = (
        name if names_a_machine(name) else None for name in (span_clock, span_host)
    )
    given = own_clock or machine_in(names.MACHINE_KEYS) or own_host
    clock = given or machine_in(_WEAKER_KEYS)
    service = text(resource, "service.name") or "unknown_service"
    is_chosen = own_clock or machine_in((names.CLOCK,))  # and so meant to be shared
    return Origin(
        service=service,
        clock=clock or service,
        named=clock is not None and not device,
        device=device,
        process=process,
        resolution=quirks.resolution.get(service),
        machine="" if is_chosen or device else text(resource, "host.id"),
        is_an_id=clock not in (given, None, machine_in(_READABLE_KEYS)),
    )


@lru_cache(maxsize=1)  # the spans of one large resource may name thousands of clocks
def _read(header: bytes) -> tuple[Attributes, bool, int]:
    """A resource's attributes, whether it is a device, and a key for its process."""
    resource = of_resource(header)
    device = text(resource, "telemetry.sdk.language") == "webjs" or any(
        key.startswith((b"browser.", b"device.")) for key in resource
    )
    device |= text(resource, "os.name").lower() in _PHONES
    values = frozenset((key, value.SerializeToString()) for key, value in resource.items())
    return resource, device, hash(values)


def _name(resource: Attributes, key: str) -> str:
    """Jaeger's older clients pack `ip` into 32 bits, signed or not."""
    packed = integer(resource, key) if key == "ip" else None
    return text(resource, key) if packed is None else str(IPv4Address(packed % 2**32))
