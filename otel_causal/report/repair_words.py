"""Why a span was moved, or a trace was not."""

from __future__ import annotations

from functools import cache

from otel_causal.repairs.repairer import Repairer
from otel_causal.report.clock_words import explanation, rivals
from otel_causal.report.words import duration
from otel_causal.rules.trace import Trace
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Origin, Violation


class Notes:
    """For a backend's UI to show on each moved span."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._why = cache(self._explain)

    def of(self, origin: Origin, by: int) -> str:
        way = "later" if by > 0 else "earlier"
        return f"otel-causal moved this span {duration(abs(by))} {way}. {self._why(origin)}"

    def _explain(self, origin: Origin) -> str:
        if origin.device:
            return (
                f"Its clock, {origin.clock}, is a browser's or a phone's, so it was placed around"
                " the servers that it called."
            )
        clock = self._survey.clock_of(origin)
        if clock and clock.incidents:
            return f"The clock of {explanation(clock)}"
        doubt = rivals(clock.rivals) if clock and clock.rivals else "Too little traffic judges it."
        return f"That fits its neighbours, though its clock, {origin.clock}, may be right. {doubt}"


def why_unrepaired(trace: Trace, violation: Violation, repairer: Repairer) -> str:
    clocks = filter(None, (repairer.survey.clock_of(span.origin) for span in trace.spans))
    furthest = max([violation.by_ns, *(abs(clock.offset or 0) for clock in clocks)])
    if violation.category == "local":
        return "the violation is within one clock, where no shift helps"
    if furthest > repairer.cap:
        shift, cap = map(duration, (furthest, repairer.cap))
        return f"it needs a shift of {shift}, which is past --max-shift, {cap}"
    if not (violation.cause.origin.named or violation.effect.origin.named):
        return "its clocks have no usable names"
    if not repairer.can_mend(violation):
        return f"the other traffic blames neither {' nor '.join(violation.hop)}"
    return "no shift of its clocks puts all its effects after their causes"
