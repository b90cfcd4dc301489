"""How a budget is shared, so that a backend that fails for one stream does not stop the others."""

from __future__ import annotations

from collections import Counter

from otel_causal.server.tenants import Stream
from otel_causal.spans.schema import Signal

_SHARES = {"traces": 1, "metrics": 1 / 4, "logs": 1 / 4}  # of the budget
_TENANTS_SHARE = 3 / 4  # of its signal's


class Usage:
    """In bytes."""

    def __init__(self) -> None:
        self.of_signal: Counter[Signal] = Counter()
        self._of_stream: Counter[Stream] = Counter()

    def add(self, stream: Stream, size: int) -> None:
        self.of_signal[stream.signal] += size
        self._of_stream[stream] += size
        if not self._of_stream[stream]:
            del self._of_stream[stream]

    def is_over_its_share(self, stream: Stream, size: int, budget: int) -> bool:
        """A stream's first request always fits."""
        share = budget * _SHARES[stream.signal]
        of_signal, own = self.of_signal[stream.signal], self._of_stream[stream]
        if stream.tenant and own and own + size > share * _TENANTS_SHARE:
            return True
        return share < budget and of_signal > 0 and of_signal + size > share
