from __future__ import annotations

import asyncio
import ctypes
import logging
import os
import platform
import sys

import click

from otel_causal.cli.options import with_settings
from otel_causal.report.words import printable
from otel_causal.settings import Settings

_M_ARENA_MAX = -8  # in malloc.h


class _Printable(logging.Formatter):
    """Names from spans and backends' errors reach the log; they must stay on their line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _tune_the_runtime() -> None:
    # numpy lets go of the interpreter at each step, and waits this long for a busy thread.
    sys.setswitchinterval(0.0002)
    # glibc would give each thread a heap, and keep in each the most that it ever held.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@click.command()
@with_settings("serve")
def serve(settings: Settings) -> int:
    """Receive OTLP, flag what contradicts causality, and forward it."""
    from otel_causal.server import app  # here, or it would slow `--help`, which loads every command

    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("otel_causal").setLevel(logging.INFO)
    # aiohttp logs a traceback, with the offending header, for each malformed request.
    logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
    _tune_the_runtime()
    os.umask(0o077)  # spans can hold anything that an application knows
    return 0 if asyncio.run(app.serve(settings)) else 1
