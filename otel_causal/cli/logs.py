"""The log of a command that keeps running."""

from __future__ import annotations

import logging

from otel_causal.basics import printable


class _Printable(logging.Formatter):
    """Names from spans and backends' errors reach the log; they must stay on their line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("otel_causal").setLevel(logging.INFO)

    # aiohttp logs a traceback, with the offending header, for each malformed request.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
