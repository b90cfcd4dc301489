"""A day of incidents, which outlast the evidence for them, and with a spool a restart too."""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from dataclasses import astuple, replace
from itertools import chain
from operator import itemgetter
from pathlib import Path

from otel_causal.basics import SECOND
from otel_causal.skew.survey import Incident, Survey

log = logging.getLogger(__name__)

_VERSION, _DAY, _MOST = 1, 86_400 * SECOND, 1000


class Ledger:
    def __init__(self, folder: Path | None, remember: int) -> None:
        self._path, self._remember = folder and folder / "incidents.json", remember
        # Each with the last time, by our own clock, at which a survey had it.
        self._entries: list[tuple[Incident, int]] = self._load(self._path) if self._path else []
        self._saved = self._outline()

    @property
    def incidents(self) -> list[Incident]:
        return sorted((incident for incident, _ in self._entries), key=lambda found: found.start)

    def update(self, survey: Survey, now: int) -> None:
        by_clock = defaultdict(list)
        for entry in self._entries:
            by_clock[entry[0].clock].append(entry)
        for found in survey.incidents:
            same = [entry for entry in by_clock[found.clock] if _continues(found, entry[0])]
            by_clock[found.clock] = [e for e in by_clock[found.clock] if e not in same]
            start = min([found.start, *(known.start for known, _ in same)])
            end = max([found.end, *(known.end for known, _ in same)])
            peak = max([found.peak, *(known.peak for known, _ in same)], key=abs)
            by_clock[found.clock].append((replace(found, start=start, end=end, peak=peak), now))
        self._entries = sorted(chain(*by_clock.values()), key=itemgetter(1))
        for incident, seen in self._entries:
            clock = survey.clocks.get(incident.clock)
            is_cleared = clock is not None and clock.basis in ("agrees", "unbounded")
            if seen != now and (is_cleared or now - seen > self._remember):
                incident.lasts = False
        self._entries = [entry for entry in self._entries if now - entry[1] < _DAY][-_MOST:]

    def save(self) -> None:
        if self._path and self._outline() != self._saved:
            entries = [[*astuple(incident), seen] for incident, seen in self._entries]
            draft = self._path.with_suffix(".new")
            draft.write_text(json.dumps({"version": _VERSION, "incidents": entries}))
            draft.replace(self._path)
            self._saved = self._outline()

    def _outline(self) -> list[object]:
        """It changes when the file is worth writing again."""
        return [(i.clock, i.start, i.lasts, seen // (10 * SECOND)) for i, seen in self._entries]

    @staticmethod
    def _load(path: Path) -> list[tuple[Incident, int]]:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != _VERSION:
                raise ValueError(f"it has format {stored['version']}, not {_VERSION}")
            return [
                (Incident(str(clock), int(start), int(end), int(peak), bool(lasts)), int(seen))
                for clock, start, end, peak, lasts, seen in stored["incidents"]
            ]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, KeyError, OverflowError) as error:
            log.warning("Starting with no past incidents: %s is unreadable (%s).", path, error)
            return []


def _continues(found: Incident, known: Incident) -> bool:
    """One that lasted when we last looked is taken to have lasted until now."""
    is_after = found.start > known.end and not known.lasts
    return found.end >= known.start and not is_after
