"""The `otel-causal` command."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import cast

import click

from otel_causal.basics import InputError, printable


class _Commands(click.Group):
    """Each is the function of its name in the module of its name, loaded only if it is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            "check",
            "feasibility",
            "latency",
            "probe",
            "proxy",
            "repair",
            "replay",
            "serve",
            "stragglers",
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return cast(click.Command, getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="otel-causal")
def commands() -> None:
    """Find clock skew in OpenTelemetry traces.

    Exit status: 0 for nothing found, 1 for findings, 2 for unusable input or usage.
    """


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its failures ourselves
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts one for each core
    # Having freed a block this large, glibc reuses memory for smaller ones, where it would
    # otherwise map and fault in fresh pages for each request and each column.
    bytes(30 * 2**20)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.argv[1:2] not in (["serve"], ["probe"], ["proxy"]) and hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe must not read as "findings"
    try:
        sys.exit(commands.main(sys.argv[1:] or ["--help"], "otel-causal", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        _fail(error.format_message())
    except (InputError, OSError) as error:
        _fail(str(error))


@contextmanager
def surviving_closed_pipes() -> Iterator[None]:
    """While a command uses sockets, or a server that hangs up would end it in silence."""
    before = hasattr(signal, "SIGPIPE") and signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    yield
    if before is signal.SIG_DFL:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def _fail(message: str) -> None:
    click.echo(f"otel-causal: {printable(message)}", err=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or a failed write fails again
    sys.exit(2)
