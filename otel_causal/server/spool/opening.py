"""Choose the spool's folder, and see that what it holds goes only where it was meant to."""

from __future__ import annotations

import logging
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import platformdirs

from otel_causal.basics import InputError
from otel_causal.server.exporters.urls import Senders
from otel_causal.server.spool.labels import Label
from otel_causal.server.spool.store import FILE_NAME, Store, is_abandoned
from otel_causal.settings import Settings

log = logging.getLogger(__name__)

_RESUME = "run `serve` with that as its --spool, and with their --export"


def folder_for(settings: Settings, has_backends: bool) -> Path | None:
    """No two processes can have the same addresses, and a restart has them again."""
    if settings.spool:
        return settings.spool
    pair = "_".join(f"{one.host}-{one.port}" for one in (settings.grpc, settings.http))
    folder = platformdirs.user_state_path("otel-causal") / quote(pair, safe="")
    own = folder if has_backends and settings.hold and not settings.no_spool else None
    for other in (path.parent for path in folder.parent.glob(f"*/{FILE_NAME}")):
        if other != own and is_abandoned(other):
            log.warning("Requests from before wait in %s. To send them, %s.", other, _RESUME)
    return own


def open_store(folder: Path, settings: Settings, senders: Senders) -> Store | None:
    """None if there is nowhere to send what it holds."""
    heirs = dict(settings.reassign)
    for heir in {*heirs.values()} - senders.keys():
        raise InputError(f"--reassign: {heir} is not an exporter. Give {' or '.join(senders)}")
    with _as_input_error(folder):
        store = Store(folder, settings.max_spool)
        if store.sizes and not settings.export and not senders.backends:
            log.warning(
                "The spool holds spans from before, and there is no --export for them, so it is"
                " left as it is and not used."
            )
            store.close()
            return None
        known = {name for label in store.labels().values() for name in label.exporters}
        for name in heirs.keys() - known:
            log.warning("--reassign: the spool keeps nothing for %s.", name)
        for text, label in store.labels().items():
            if (labels := _relabelled(label, senders.backends, heirs)) != [label]:
                store.relabel(text, labels)
    _tell_of_backlog(store, senders)
    return store


@contextmanager
def _as_input_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise InputError(f"the spool {folder} is in use by another process") from None
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"cannot use the spool {folder}: {getattr(error, 'strerror', error)}. Give --spool"
            " another folder, or --no-spool to risk losing what is held in a crash"
        ) from None


def _relabelled(label: Label, exporters: Collection[str], heirs: Mapping[str, str]) -> list[Label]:
    """The pipeline sends to every exporter. So if those have changed, a request skips it, and
    joins the backlog of each one that it was accepted for."""
    names = dict.fromkeys(heirs.get(name, name) for name in label.exporters)
    if not label.is_judged and (not names or {*names} == {*exporters}):
        return [label._replace(exporters=tuple(names))]
    return [Label(label.stream, (name,), is_judged=True) for name in names]


def stranded(store: Store, exporters: Collection[str]) -> Counter[str]:
    """The bytes that wait for each exporter that is gone."""
    found = Counter[str]()
    for label, size in store.sizes.items():
        if label and label.is_judged and label.exporters[0] not in exporters:
            found[label.exporters[0]] += size
    return found


def _tell_of_backlog(store: Store, exporters: Collection[str]) -> None:
    kept = stranded(store, exporters)
    for name, size in kept.items():
        log.warning(
            "The spool keeps %d KiB for %s, which is no longer an exporter. Export to it again,"
            " or give that to another with --reassign '%s=EXPORTER'.",
            -(-size // 1024),
            name,
            name,
        )
    if size := store.sizes.total() - kept.total():
        log.info("Sending what the spool holds from before: %d KiB.", -(-size // 1024))
