"""The `otel-causal` command."""

from __future__ import annotations

import os
import signal
import sys

import click

from otel_causal.basics import InputError
from otel_causal.cli.check import check
from otel_causal.cli.feasibility import feasibility
from otel_causal.cli.repair import repair
from otel_causal.cli.replay import replay
from otel_causal.cli.serve import serve
from otel_causal.cli.stragglers import stragglers
from otel_causal.report.words import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="otel-causal")
def commands() -> None:
    """Find clock skew in OpenTelemetry traces.

    Exit status: 0 for nothing found, 1 for findings, 2 for unusable input or usage.
    """


commands.add_command(check)
commands.add_command(feasibility)
commands.add_command(repair)
commands.add_command(replay)
commands.add_command(serve)
commands.add_command(stragglers)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its failures ourselves
    # Having freed a block this large, glibc reuses memory for smaller ones, where it would
    # otherwise map and fault in fresh pages for each request and each column.
    bytes(30 * 2**20)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.argv[1:2] != ["serve"] and hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe must not read as "findings"
    try:
        sys.exit(commands.main(sys.argv[1:] or ["--help"], "otel-causal", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        _fail(error.format_message())
    except (InputError, OSError) as error:
        _fail(str(error))


def _fail(message: str) -> None:
    click.echo(f"otel-causal: {printable(message)}", err=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or a failed write fails again
    sys.exit(2)
