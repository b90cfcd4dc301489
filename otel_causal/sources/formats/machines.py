"""Name the clock of spans that name their machine only on themselves, as Envoy's do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from otel_causal.clocks.stamp import names_a_machine
from otel_causal.settings import Quirks
from otel_causal.sources.formats.records import SpanRecord, request_of
from otel_causal.spans.model import CONSUMER, SERVER
from otel_causal.spans.origin import origin_of
from otel_causal.spans.schema import WHOLE, ResourceHeader
from otel_causal.spans.values import by_key, key_value, text

Name = tuple[str, str]  # a resource attribute

_ADDRESS, _HOST_KEYS = "net.host.ip", ("k8s.node.name", "host.name")
_KEYS = frozenset(["node_id", _ADDRESS, *_HOST_KEYS])
_ISTIO_NODE = re.compile(r"[a-z]+~([^~]+)~[^~]*~[^~]*")  # kind, address, pod and domain


def request_with_machines(spans: list[SpanRecord]) -> bytes:
    names_none = all(_KEYS.isdisjoint(span.tags) for span in spans)
    return request_of(spans) if names_none else with_machines(request_of(spans))


def with_machines(data: bytes) -> bytes:
    """Each such span moves to a copy of its resource that has the name."""
    if not any(key.encode() in data for key in _KEYS):
        return data
    try:
        request = WHOLE["traces"].FromString(data)
    except DecodeError:  # nested too deeply, which the capture will say
        return data
    named = WHOLE["traces"]()
    groups = [(group, _header(group)) for group in request.resource_spans]
    names = _names(groups)
    if not any(names.values()):
        return data
    for group, header in groups:
        for scope in group.scope_spans:
            copies: dict[Name | None, Any] = {}
            for span in scope.spans:
                name = names.get((header, span.trace_id, span.span_id, span.kind))
                if name not in copies:
                    copies[name] = _copy(group, scope, name, into=named)
                copies[name].spans.append(span)
    return bytes(named.SerializeToString())


def _header(group: Any) -> bytes:
    return bytes(ResourceHeader(resource=group.resource).SerializeToString())


def _copy(group: Any, scope: Any, name: Name | None, into: Any) -> Any:
    copy = into.resource_spans.add(resource=group.resource, schema_url=group.schema_url)
    if name:
        copy.resource.attributes.add(**key_value(*name))
    return copy.scope_spans.add(scope=scope.scope, schema_url=scope.schema_url)


def _names(groups: list[tuple[Any, bytes]]) -> dict[tuple[bytes, bytes, bytes, int], Name | None]:
    """A span with no name of its own has its parent's, if no message lies between them."""
    names, children = {}, dict[tuple[bytes, bytes, bytes], list[Any]]()
    for header, span in _unnamed(groups):
        names[header, span.trace_id, span.span_id, span.kind] = name = _own_name(span)
        if not name and span.kind not in (SERVER, CONSUMER):
            children.setdefault((header, span.trace_id, span.parent_span_id), []).append(span)
    parents = [key for key, name in names.items() if name]
    for parent in parents:  # which grows
        for child in children.pop(parent[:3], ()):
            parents.append((*parent[:2], child.span_id, child.kind))
            names[parents[-1]] = names[parent]
    return names


def _unnamed(groups: list[tuple[Any, bytes]]) -> Iterator[tuple[bytes, Any]]:
    for group, header in groups:
        origin = origin_of(Quirks(), header, "", "")
        if not origin.named and not origin.device:
            yield from ((header, span) for scope in group.scope_spans for span in scope.spans)


def _own_name(span: Any) -> Name | None:
    tags = by_key(span)
    node = text(tags, "node_id")
    istio = _ISTIO_NODE.fullmatch(node)
    candidates = [
        # Jaeger's port for Zipkin puts the whole resource on the span.
        *((key, text(tags, key)) for key in _HOST_KEYS),
        (_ADDRESS, istio[1] if istio else ""),
        (_ADDRESS, text(tags, _ADDRESS).removeprefix("::ffff:")),
        # Other programs use the key for nodes of their own.
        ("service.instance.id", node if text(tags, "component") == "proxy" else ""),
    ]
    return next((name for name in candidates if names_a_machine(name[1])), None)
