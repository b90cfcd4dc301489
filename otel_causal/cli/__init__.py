"""The `otel-causal` command."""

from __future__ import annotations

import os
import sys

import click

from otel_causal.cli.check import check
from otel_causal.cli.serve import serve
from otel_causal.model import InputError
from otel_causal.report.words import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="otel-causal")
def commands() -> None:
    """Find clock skew in OpenTelemetry traces.

    Exit status: 0 for nothing found, 1 for findings, 2 for unusable input or usage.
    """


commands.add_command(check)
commands.add_command(serve)


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report its failures ourselves
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(commands.main(sys.argv[1:] or ["--help"], "otel-causal", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"otel-causal: {printable(message)}", err=True)
        sys.exit(2)
