"""A command's answer. Its headline, its page's badge and its exit status all come from this."""

from __future__ import annotations

from typing import Literal, NamedTuple

Status = Literal[
    "ok",
    "problem",
    "unknown",
    "waiting",
    "fixed",
    "quiet",
    "likely",
    "out-of-sight",
    "answer",
    "holds",
    "not-ruled-out",
    "broken",
]

# Each has its badge and its colour. The last two colours mean an exit status of 1.
_BADGES: dict[Status, tuple[str, str]] = {
    "ok": ("All clear", "ok"),
    "fixed": ("Fixed", "ok"),
    "holds": ("Holds", "ok"),
    "unknown": ("Cannot tell", "unknown"),
    "waiting": ("Waiting", "unknown"),
    "quiet": ("Quiet now", "unknown"),
    "likely": ("Not proven", "unknown"),
    "out-of-sight": ("Out of sight", "unknown"),
    "answer": ("Answer", "plain"),
    "not-ruled-out": ("Not ruled out", "warning"),
    "problem": ("Problem found", "problem"),
    "broken": ("Broken", "problem"),
}


class Headline(NamedTuple):
    status: Status
    summary: str

    @property
    def exit_status(self) -> int:
        return int(_BADGES[self.status][1] in ("warning", "problem"))

    def for_a_page(self) -> dict[str, str]:
        badge, tone = _BADGES[self.status]
        return {"summary": self.summary, "badge": badge, "tone": tone}
