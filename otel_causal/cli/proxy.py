from __future__ import annotations

import asyncio
import logging
import os
import sys

import click

from otel_causal.basics import InputError
from otel_causal.cli.logs import start_logging
from otel_causal.cli.options import with_settings
from otel_causal.settings import Settings


@click.command()
@with_settings("proxy")
def proxy(settings: Settings) -> int:
    """Show repaired traces in your own UI: stand in front of a Jaeger, Zipkin or Tempo.

    Nothing that is stored is changed.
    """
    if not settings.from_:
        raise InputError("give the backend's address, as in --from http://localhost:16686")
    from otel_causal.proxy import app  # here, or it would slow `--help`, which loads every command

    start_logging()
    sys.setswitchinterval(0.0002)  # or judging one period would hold up every other answer
    asyncio.run(app.run(settings))
    logging.shutdown()
    os._exit(0)  # a thread may still be waiting for the backend
