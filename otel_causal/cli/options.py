"""The options that commands share, made from the table of settings."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from otel_causal import settings as config
from otel_causal import units

Command = Callable[..., Any]

paths_argument = click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="For people or for programs.",
    show_default=True,
)
html_option = click.option(
    "--html",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Also write the report as one self-contained page.",
)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Older releases of click do not show what a plain function says of a bad value."""

    name = "value"

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def period_options(command: Command) -> Command:
    for flag, side in (("--until", "before"), ("--since", "after")):
        text = (
            f"Only traces with a span at or {side} this time: a duration ago such as 1h,"
            " ISO 8601 (UTC by default) or Unix."
        )
        command = click.option(flag, metavar="TIME", type=Parsed(units.moment), help=text)(command)
    return command


def with_settings(*groups: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of its settings, and pass it the merged `settings`."""
    specs = {
        name: spec
        for name, spec in config.SPECS.items()
        if {*groups} & {*spec.used_by.split()} and not spec.secret
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config_file: Path | None, **options: Any) -> Any:
            flags = {name: options.pop(name) for name in specs}
            return command(settings=config.load(flags, os.environ, config_file), **options)

        decorated: Command = run
        for name, spec in reversed(specs.items()):
            decorated = _option(name, spec)(decorated)
        return click.option(
            "--config",
            "config_file",
            metavar="FILE",
            type=click.Path(path_type=Path),
            envvar=config.CONFIG_VARIABLE,
            help="A YAML file of settings.",
        )(decorated)

    return decorate


def _option(name: str, spec: config.Spec) -> Callable[[Command], Command]:
    flag = config.flag(name)
    if spec.parse is units.switch:
        both = flag if flag.startswith("--no-") else f"{flag}/--no-{flag[2:]}"
        return click.option(both, name, is_flag=True, default=None, help=spec.help)
    text = f"{spec.help}  [default: {spec.default}]" if spec.default else spec.help
    return click.option(flag, metavar=spec.metavar, multiple=spec.many, help=text)
