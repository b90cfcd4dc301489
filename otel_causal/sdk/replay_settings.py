"""The replay clock's parameters, from settings as people write them."""

from __future__ import annotations

import os
import re
import socket
from typing import NamedTuple

from otel_causal import units
from otel_causal.clocks.replay import (
    MOST_EPS,
    MOST_PROCESSES,
    SHORTEST_EPOCH_NS,
    default_epoch,
    whole_epochs,
)
from otel_causal.sdk import faults
from otel_causal.sdk.settings import Settings

_LONGEST_SKEW_NS = units.duration("24h")
# Not the five random characters of a Deployment's pod, nor a node named ip-10-0-0-7.
_STATEFUL_POD = re.compile(r"(?:.*-)?[a-z0-9]*[a-z][a-z0-9]*-(0|[1-9]\d{0,3})")


class Parameters(NamedTuple):
    skew_ns: int
    epoch_ns: int
    process: int


def replay_parameters(settings: Settings) -> Parameters | None:
    """None if the replay clock is off, or cannot run with these settings."""
    if settings.replay_skew in ("", "0"):
        return None
    try:
        return Parameters(*_skew_and_epoch(settings), _process(settings.replay_process))
    except ValueError as error:
        faults.warn_once(f"otel-causal leaves the replay clock off: {error}")
        return None


def _skew_and_epoch(settings: Settings) -> tuple[int, int]:
    skew = _duration("skew bound", settings.replay_skew)
    given = settings.replay_epoch
    epoch = _duration("epoch", given) if given else default_epoch(skew)
    if not SHORTEST_EPOCH_NS <= epoch <= skew <= _LONGEST_SKEW_NS:
        raise ValueError("expected 1us <= epoch <= skew bound <= 24h")
    if skew > MOST_EPS * epoch:
        raise ValueError(f"the skew bound is more than {MOST_EPS} epochs")
    return whole_epochs(skew, epoch), epoch


def _duration(name: str, text: str) -> int:
    try:
        return units.duration(text)
    except ValueError:
        raise ValueError(
            f"the {name} {text!r} is not a duration with its unit, such as 1ms"
        ) from None


def _process(given: str) -> int:
    text = given or os.environ.get("RANK", "").strip() or _ordinal()
    if not text:
        raise ValueError(
            "this process has no RANK and no StatefulSet ordinal; "
            "give it an index of its own in OTEL_CAUSAL_REPLAY_PROCESS"
        )
    if not (text.isdecimal() and int(text) < MOST_PROCESSES):
        raise ValueError(f"the process index {text!r} is not from 0 to {MOST_PROCESSES - 1}")
    return int(text)


def _ordinal() -> str:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return ""
    match = _STATEFUL_POD.fullmatch(socket.gethostname().partition(".")[0])
    return match[1] if match else ""
