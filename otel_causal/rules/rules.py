"""The rules. Each compares two readings, of which one must come first."""

from __future__ import annotations

from typing import NamedTuple

from otel_causal.basics import MS
from otel_causal.spans.model import CLIENT, SERVER, YEAR_2000, Span, Violation

RECEIVED_BEFORE_SENT = "received-before-sent"
STARTS_BEFORE_PARENT = "starts-before-parent"
ENDS_BEFORE_CAUSE = "ends-before-cause"
STARTS_AFTER_REPLY = "starts-after-reply"
ENDS_BEFORE_START = "ends-before-start"
IMPLAUSIBLE_TIME = "implausible-time"


class Comparison(NamedTuple):
    """`first` was read before `second`, on the cause's clock unless the rule is about a reply."""

    rule: str
    cause: Span
    effect: Span
    first: int
    second: int
    allowance: int

    @property
    def slack(self) -> int:
        """Negative if the readings contradict the order."""
        return self.second - self.first + self.allowance

    @property
    def spans(self) -> tuple[Span, Span]:
        """The spans on whose clocks the first and the second reading were taken."""
        if self.rule == STARTS_AFTER_REPLY:
            return self.effect, self.cause
        return self.cause, self.effect

    def violation(self) -> Violation:
        category = _category(self.rule, self.cause, self.effect)
        return Violation(self.rule, category, self.cause, self.effect, self.first - self.second)


def _category(rule: str, cause: Span, effect: Span) -> str:
    if cause.origin.device or effect.origin.device:
        return "device"
    if cause.origin.clock == effect.origin.clock:
        return "local"
    return "likely" if rule == STARTS_AFTER_REPLY else "skew"


def against_itself(span: Span) -> Violation | None:
    if span.implausible:
        rule, by_ns = IMPLAUSIBLE_TIME, YEAR_2000 - min(filter(None, (span.start, span.end)))
    elif span.end and span.start - span.end > max(MS, span.origin.resolution or 0):
        rule, by_ns = ENDS_BEFORE_START, span.start - span.end
    else:
        return None
    return Violation(rule, _category(rule, span, span), span, span, by_ns)


def against_parent(parent: Span, child: Span, allowance: int) -> list[Comparison]:
    if child.backdated:
        return against_link(parent, child, allowance)
    if not parent.start or not child.start or parent.implausible:
        return []
    found = [Comparison(STARTS_BEFORE_PARENT, parent, child, parent.start, child.start, allowance)]
    if is_answered_call(parent, child) and parent.origin.clock != child.origin.clock:
        found.append(
            Comparison(STARTS_AFTER_REPLY, parent, child, child.start, parent.end, allowance)
        )
    return found


def is_answered_call(client: Span, server: Span) -> bool:
    """Whether the client, as far as the spans tell, waited for this server."""
    return (
        server.kind == SERVER
        and client.kind == CLIENT
        and 0 <= server.end - server.start <= client.end - client.start
        and not (client.unanswered or server.unanswered)
    )


def against_link(cause: Span, effect: Span, allowance: int) -> list[Comparison]:
    """A link may be added at any time, so only the end is sure to follow its cause."""
    if not cause.start or not effect.end or cause.implausible:
        return []
    return [Comparison(ENDS_BEFORE_CAUSE, cause, effect, cause.start, effect.end, allowance)]


def against_stamp(
    sender: Span, sent: int, effect: Span, with_parent: bool, allowance: int
) -> list[Comparison]:
    at_start = with_parent and not effect.backdated
    received = effect.start if at_start else effect.received_at or effect.end
    if not received:
        return []
    return [Comparison(RECEIVED_BEFORE_SENT, sender, effect, sent, received, allowance)]
