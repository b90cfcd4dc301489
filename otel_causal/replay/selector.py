"""Choose spans by name, service, id or attribute."""

from __future__ import annotations

import re

from otel_causal.spans.model import Span
from otel_causal.spans.values import of_resource, of_span, text

_TERM = re.compile(r",\s*(?=[\w.-]+=)")


def value_of(span: Span, key: str) -> str:
    """A field, or else an attribute of the span or its resource; empty if there is none."""
    match key:
        case "name":
            return span.name
        case "service":
            return span.origin.service
        case "clock":
            return span.origin.clock
        case "id":
            return span.span_id.hex()
        case "trace":
            return span.trace_id.hex()
    if key.encode() in span.raw and (own := text(of_span(span.raw), key)):
        return own
    resource = span.envelope[0]
    return text(of_resource(resource), key) if key.encode() in resource else ""


class Selector:
    """KEY=VALUE terms with commas between, all of which must match. A bare term is a name."""

    def __init__(self, source: str) -> None:
        terms = (
            term if re.match(r"[\w.-]+=", term) else f"name={term}" for term in _TERM.split(source)
        )
        pairs = (term.split("=", 1) for term in terms)
        self._terms = [
            (key, re.compile(".*".join(map(re.escape, value.split("*"))), re.DOTALL))
            for key, value in pairs
        ]

    def matches(self, span: Span) -> bool:
        values = ((value_of(span, key), pattern) for key, pattern in self._terms)
        return all(value and pattern.fullmatch(value) for value, pattern in values)
