"""What the spool knows of a request besides its bytes, and how each format has written that."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import NamedTuple

from otel_causal.server.tenants import Stream
from otel_causal.spans.schema import SIGNALS


class Label(NamedTuple):
    stream: Stream
    exporters: tuple[str, ...]  # that it was accepted for; format 1 did not say
    is_judged: bool = False  # and so waits for one exporter, in its backlog

    @property
    def text(self) -> str:
        signal, tenant = self.stream
        fields = {"exporters": self.exporters, "judged": self.is_judged, "headers": dict(tenant)}
        return json.dumps({"signal": signal, **fields})


@lru_cache(maxsize=4096)
def label_in(text: object) -> Label | None:
    """None if it is damaged."""
    match text:
        case str() if text.startswith("{"):
            return _from_json(text)
        case str():  # the signal, and in format 2 perhaps a space and an exporter
            name, _, exporter = text.partition(" ")
            for signal in SIGNALS:
                if signal == name:
                    return Label(Stream(signal), (exporter,) * bool(exporter), bool(exporter))
    return None


def _from_json(text: str) -> Label | None:
    try:
        fields = json.loads(text)
        signal = SIGNALS[SIGNALS.index(fields["signal"])]
        stream = Stream(signal, tuple(fields["headers"].items()))
        return Label(stream, tuple(fields["exporters"]), fields["judged"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
