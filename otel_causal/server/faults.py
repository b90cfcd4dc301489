"""A fault of ours may cost an analysis, but never a span, and never the process."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from otel_causal.report.limiter import Limiter
from otel_causal.server.series import Counter

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, counter: Counter) -> None:
        self._counter, self._telling = counter, Limiter(10, 600, time.monotonic)

    @contextmanager
    def contained(self, job: str, but: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        """`job` follows the words "Could not"."""
        try:
            yield
        except but:
            raise
        except Exception:
            self._counter.add(())
            if self._telling.allows(job):
                log.exception("Could not %s. No span is lost by it.", job)
