"""The add-on's settings, and the name that they and a resource give to the local clock."""

from __future__ import annotations

import hmac
import os
import socket
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from otel_causal.attributes import ALIAS, CLOCK, HOST, MACHINE_KEYS
from otel_causal.clocks.stamp import names_a_machine, stamp_name
from otel_causal.sdk.faults import log

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_ALIAS_DIGITS = 12


class Settings(NamedTuple):
    clock: str
    trust_incoming: bool
    send_stamps: bool
    replay_skew: str
    replay_epoch: str
    replay_process: str
    mark_collectives: bool = True


class ClockName(NamedTuple):
    in_stamps: str
    # What a span must carry for the processor to arrive at the same name.
    span_attributes: dict[str, str]


def settings_from_environment() -> Settings:
    return Settings(
        clock=os.environ.get("OTEL_CAUSAL_CLOCK", "").strip(),
        trust_incoming=_switch("OTEL_CAUSAL_TRUST_INCOMING"),
        send_stamps=_switch("OTEL_CAUSAL_SEND_STAMPS"),
        replay_skew=os.environ.get("OTEL_CAUSAL_REPLAY_SKEW", "").strip(),
        replay_epoch=os.environ.get("OTEL_CAUSAL_REPLAY_EPOCH", "").strip(),
        replay_process=os.environ.get("OTEL_CAUSAL_REPLAY_PROCESS", "").strip(),
        mark_collectives=_switch("OTEL_CAUSAL_MARK_COLLECTIVES"),
    )


def _switch(variable: str) -> bool:
    """On by default. A typo turns it off, since off is the only reason to set it."""
    value = os.environ.get(variable, "").strip().lower()
    if value in ("", "true", "1"):
        return True
    if value not in ("false", "0"):
        log.warning("%s=%r is neither true nor false; using false", variable, value)
    return False


def name_clock(chosen: str, resource: Mapping[str, object]) -> ClockName:
    """Stamps reach third parties, so they have a name in the clear only if it was chosen."""
    if names_a_machine(chosen):
        return ClockName(stamp_name(chosen), {CLOCK: chosen})
    for key in MACHINE_KEYS:
        name = resource.get(key)
        if isinstance(name, str) and names_a_machine(name):
            return ClockName(stamp_name(name), {}) if key == CLOCK else _aliased(name, {})
    host = socket.gethostname() or "localhost"
    return _aliased(host, {HOST: host})


def _aliased(name: str, attributes: dict[str, str]) -> ClockName:
    """A plain hash would give away a name that can be guessed, such as ip-10-0-1-23."""
    digest = hmac.new(_machines_secret(), name.encode(errors="replace"), "sha256").hexdigest()
    alias = f"anon-{digest[:_ALIAS_DIGITS]}"
    return ClockName(alias, {**attributes, ALIAS: alias})


@cache
def _machines_secret() -> bytes:
    """On Linux all of a machine's processes and containers share it, and so their alias."""
    try:
        return _BOOT_ID.read_bytes()
    except OSError:
        return os.urandom(16)
