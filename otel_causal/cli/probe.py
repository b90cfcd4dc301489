from __future__ import annotations

import signal
import socket
import threading

import click

from otel_causal.basics import InputError
from otel_causal.cli.logs import start_logging
from otel_causal.cli.options import with_settings
from otel_causal.clocks.stamp import names_a_machine
from otel_causal.probe.gateway import Gateway
from otel_causal.probe.probing import Probe
from otel_causal.probe.protocol import is_a_name
from otel_causal.settings import Settings


@click.command()
@with_settings("probe")
def probe(settings: Settings) -> int:
    """Measure this machine's clock against a `serve`. It carries no spans."""
    clock = settings.clock or socket.gethostname()
    if not (names_a_machine(clock) and is_a_name(clock)):
        raise InputError(f"{clock[:80]!r} names no machine; give --clock the name in its spans")
    running, stop = Probe(Gateway(settings), clock), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    start_logging()
    running.run(stop)
    return 0
