"""What a file shows that it lacks. A reader yields it among its requests, and a report says it."""

from __future__ import annotations

from typing import NamedTuple


class Lack(NamedTuple):
    noun: str
    note: str  # with a place for how many of those


PARTIAL = Lack("trace", "Tempo marked {} as PARTIAL. The spans that it left out were not judged.")
BROKEN = Lack("span", "Not judged: {} that the log cuts short or mixes with other lines.")
UNPAGED = Lack(
    "answer", "The store found more spans than it gave in {}. Any in no other answer went unjudged."
)
UNPROCESSED = Lack("trace", "X-Ray left out some or all of {}.")
ORPHANED = Lack("subsegment", "Left out: {} whose segment is not in the same file.")


class Gap(bytes):
    """An empty request, in place of what is lacking."""

    lack: Lack

    @classmethod
    def of(cls, lack: Lack) -> Gap:
        gap = cls()
        gap.lack = lack
        return gap
