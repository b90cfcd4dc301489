from __future__ import annotations

import logging
import sys

import click

from otel_causal.cli.options import with_settings
from otel_causal.report.words import printable
from otel_causal.settings import Settings


class _Printable(logging.Formatter):
    """Names from spans and backends' errors reach the log; they must stay on their line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


@click.command()
@with_settings(serving=True)
def serve(settings: Settings) -> int:
    """Receive OTLP, flag what contradicts causality, and forward it."""
    # These would slow `--help`, which loads every command.
    import uvloop

    from otel_causal.server import app

    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("otel_causal").setLevel(logging.INFO)
    # aiohttp logs a traceback, with the offending header, for each malformed request.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    # numpy lets go of the interpreter at each step, and waits this long for a busy thread.
    sys.setswitchinterval(0.0002)
    return 0 if uvloop.run(app.serve(settings)) else 1
