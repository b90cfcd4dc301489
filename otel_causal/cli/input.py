"""The options that say which traces a command reads: files, or a backend."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from otel_causal.basics import InputError
from otel_causal.cli import options
from otel_causal.cli.output import check_target
from otel_causal.settings import Settings
from otel_causal.sources.backends.backend import (
    Backend,
    backend_of,
    is_address,
    trace_id_of,
    trace_in,
)
from otel_causal.sources.spans import Scope

_OPTIONS: tuple[Callable[[options.Command], options.Command], ...] = (
    click.argument("paths", metavar="[FILE]...", nargs=-1),
    click.option(
        "--from", "url", metavar="URL", help="A backend or a store of spans, in place of files."
    ),
    options.period_options,
    click.option(
        "--save",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="Keep what is fetched, to read again.",
    ),
)


@dataclass(frozen=True)
class Input:
    paths: Sequence[Path]
    backend: Backend | None = None
    scope: Scope = field(default_factory=Scope)
    save: Path | None = None

    def check_target(self, target: Path | None) -> None:
        if target:
            check_target(target, self.paths)
            if self.save and target.resolve() == self.save.resolve():
                raise InputError(f"--save writes {target} too; name another file to write")


def with_input(*groups: str) -> Callable[[options.Command], options.Command]:
    """Pass a command its `source` and `settings`. It takes over the command's own --trace."""

    def decorate(command: options.Command) -> options.Command:
        @functools.wraps(command)
        def run(settings: Settings, trace: str | None = None, **given: Any) -> Any:
            names = "paths", "url", "since", "until", "save"
            source = _input(settings, trace, **{name: given.pop(name) for name in names})
            return command(source=source, settings=settings, **given)

        decorated = options.with_settings("judge", "fetch", *groups)(run)
        for option in reversed(_OPTIONS):
            decorated = option(decorated)
        return decorated

    return decorate


def _input(
    settings: Settings, trace: str | None, paths: Sequence[str], url: str | None, **given: Any
) -> Input:
    if any(map(is_address, paths)):
        raise InputError("FILE is a path; give a backend's address as --from URL")
    if url is None and not paths and trace and trace_in(trace):
        url = trace
    trace = trace if trace is not None else trace_in(url or "")
    scope = Scope(given["since"], given["until"], None if trace is None else trace_id_of(trace))
    if url is None:
        if not paths:
            raise InputError("give a FILE, or a backend's address as --from URL")
        fetching = {"service": settings.service, "backend": settings.backend, "save": given["save"]}
        fetching["table"] = settings.table
        if flags := [name for name, value in fetching.items() if value]:
            raise InputError(f"--{flags[0]} goes with --from, not with files")
        return Input([*map(Path, paths)], scope=scope)
    if paths:  # which are not shown, since they may be the rest of a header
        raise InputError("give either files or --from. Put a value with spaces in quotes")
    if given["save"]:
        check_target(given["save"], ())
    return Input((), backend_of(url, settings), scope, given["save"])
