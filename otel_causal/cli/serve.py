from __future__ import annotations

import asyncio
import ctypes
import os
import platform
import sys
from contextlib import suppress

import click

from otel_causal.basics import InputError
from otel_causal.cli.logs import start_logging
from otel_causal.cli.options import with_settings
from otel_causal.settings import Settings

_M_ARENA_MAX = -8  # in malloc.h


def _tune_the_runtime() -> None:
    import resource  # which Windows lacks

    # Each probe keeps a connection, and the usual limit is 1,024 files.
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # numpy lets go of the interpreter at each step, and waits this long for a busy thread.
    sys.setswitchinterval(0.0002)
    # glibc would give each thread a heap, and keep in each the most that it ever held.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@click.command()
@with_settings("serve")
def serve(settings: Settings) -> int:
    """Watch the clocks live: in a backend that it follows, in probes, or in spans it forwards."""
    others = {"--export": settings.export, "--kafka": settings.kafka, "--repair": settings.repair}
    if settings.from_ and (flags := [flag for flag, value in others.items() if value]):
        raise InputError(f"--from forwards nothing, so it does not go with {flags[0]}")
    from otel_causal.server import app  # here, or it would slow `--help`, which loads every command

    start_logging()
    _tune_the_runtime()
    os.umask(0o077)  # spans can hold anything that an application knows
    return 0 if asyncio.run(app.serve(settings)) else 1
