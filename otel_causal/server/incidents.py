"""A day of incidents, which outlast the evidence for them, and with a spool a restart too.

An incident is *open* while witnesses keep coming, and *fixed* once bounds show its clock right
again. With neither, it is *out of sight*. Only new witnesses change what it says.
"""

from __future__ import annotations

import json
import logging
import math
import time
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from itertools import chain
from pathlib import Path

from otel_causal.basics import SECOND
from otel_causal.report.limiter import Limiter
from otel_causal.skew.survey import Clock, Incident, Survey

log = logging.getLogger(__name__)

_VERSION, _DAY, _MOST = 1, 86_400 * SECOND, 1000
_IN_SIGHT_SECONDS = 60
_SAME_MOMENT = 5 * SECOND  # thinning may take an incident's very last witnesses


@dataclass(eq=False)
class _Entry:
    incident: Incident
    seen: int  # when a survey last had it, by our wall clock, since this is stored
    witnessed: float = -math.inf  # when it last gained a witness, by the monotonic one


class Ledger:
    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "incidents.json"
        self._entries = self._load(self._path) if self._path else []
        self._saved, self._telling = self._outline(), Limiter(1, 600, time.monotonic)

    @property
    def incidents(self) -> list[Incident]:
        return sorted((replace(e.incident) for e in self._entries), key=lambda found: found.start)

    def update(self, survey: Survey, wall_ns: int, now: float) -> None:
        by_clock = defaultdict(list)
        for entry in self._entries:
            by_clock[entry.incident.clock].append(entry)
        for found in survey.incidents:
            same = [entry for entry in by_clock[found.clock] if _continues(found, entry.incident)]
            entry = _merged(found, same, wall_ns, now)
            by_clock[found.clock] = [*(e for e in by_clock[found.clock] if e not in same), entry]
            found.is_in_sight = now - entry.witnessed < _IN_SIGHT_SECONDS
        self._entries = sorted(chain(*by_clock.values()), key=lambda entry: entry.seen)
        for entry in self._entries:
            incident, clock = entry.incident, survey.clocks.get(entry.incident.clock)
            if clock and _shows_it_right(clock, incident, survey.threshold):
                incident.lasts = False
            is_heard = now - entry.witnessed < _IN_SIGHT_SECONDS
            incident.is_in_sight = is_heard and clock is not None and clock.is_blamed
        self._entries = [entry for entry in self._entries if wall_ns - entry.seen < _DAY][-_MOST:]

    def save(self) -> None:
        if self._path and self._outline() != self._saved:
            entries = [[*astuple(entry.incident)[:5], entry.seen] for entry in self._entries]
            draft = self._path.with_suffix(".new")
            try:
                draft.write_text(json.dumps({"version": _VERSION, "incidents": entries}))
                draft.replace(self._path)
                self._saved = self._outline()
            except OSError as error:
                if self._telling.allows("saving"):
                    log.warning("Could not store the incidents: %s.", error.strerror)

    def _outline(self) -> list[object]:
        """It changes when the file is worth writing again."""
        return [
            (e.incident.clock, e.incident.start, e.incident.lasts, e.seen // (10 * SECOND))
            for e in self._entries
        ]

    @staticmethod
    def _load(path: Path) -> list[_Entry]:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != _VERSION:
                raise ValueError(f"it has format {stored['version']}, not {_VERSION}")
            return [
                _Entry(
                    Incident(str(clock), int(start), int(end), int(peak), bool(lasts), False),
                    int(seen),
                )
                for clock, start, end, peak, lasts, seen in stored["incidents"]
            ]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, KeyError, OverflowError) as error:
            log.warning("Starting with no past incidents: %s is unreadable (%s).", path, error)
            return []


def _merged(found: Incident, same: list[_Entry], wall_ns: int, now: float) -> _Entry:
    known = [entry.incident for entry in same]
    if (
        known
        and (last := max(same, key=lambda entry: entry.incident.end)).incident.end >= found.end
    ):
        is_over = not found.lasts and found.end > last.incident.end - _SAME_MOMENT
        lasts = last.incident.lasts and not is_over
        found, now = replace(last.incident, lasts=lasts), last.witnessed
    start = min(one.start for one in (found, *known))
    peak = max((one.peak for one in (found, *known)), key=abs)
    return _Entry(replace(found, start=start, peak=peak), wall_ns, now)


def _shows_it_right(clock: Clock, incident: Incident, threshold: int) -> bool:
    """For an incident whose own evidence is gone. A clock's bounds include the threshold."""
    furthest = clock.high if incident.peak > 0 else clock.low and -clock.low
    if clock.incidents or clock.verdict != "ok" or furthest is None:
        return False
    return furthest - threshold < max(abs(incident.peak) / 2, threshold)


def _continues(found: Incident, known: Incident) -> bool:
    """One that lasted when we last looked is taken to have lasted until now."""
    is_after = found.start > known.end and not known.lasts
    return found.end >= known.start and not is_after
