"""Repair one answer in the time that a user will wait, or else say on it why not."""

from __future__ import annotations

import asyncio
import logging

from otel_causal.basics import SECOND, InputError
from otel_causal.proxy.answers import Answer
from otel_causal.proxy.edits import Plan, apply, note_each_trace
from otel_causal.proxy.periods import Asker, Periods
from otel_causal.report.words import duration
from otel_causal.settings import Settings
from otel_causal.skew.survey import Survey

log = logging.getLogger(__name__)


class Repairing:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._periods = settings, Periods(settings)

    async def edit(self, answer: Answer, asker: Asker) -> bool:
        """Returns whether it changed anything."""
        deadline = asyncio.get_running_loop().time() + self._settings.max_wait / SECOND
        try:
            async with asyncio.timeout_at(deadline):
                plan = await asyncio.to_thread(lambda: Plan(answer.as_otlp(), self._settings))
            looks = (
                asyncio.wait_for(
                    self._periods.survey(asker, one.start, one.origins), _left(deadline)
                )
                for one in plan.batches
            )
            surveys = await asyncio.gather(*looks, return_exceptions=True)
            return await asyncio.to_thread(self._apply, plan, surveys, answer)
        except Exception as failure:
            note_each_trace(answer.spans, self._unchecked(failure))
            return True

    def _apply(self, plan: Plan, surveys: list[Survey | BaseException], answer: Answer) -> bool:
        edits = []
        for batch, survey in zip(plan.batches, surveys, strict=True):
            if isinstance(survey, Survey):
                edits += plan.edits(batch, survey)
            else:
                edits += plan.failures(batch, self._unchecked(survey))
        apply(edits, answer.spans)
        return bool(edits)

    def _unchecked(self, failure: BaseException) -> str:
        match failure:
            case TimeoutError():
                wait = duration(self._settings.max_wait)
                cause = f"Judging it took over {wait} (--max-wait). Reload to try again"
            case InputError():
                cause = f"It could not be judged: {failure}"
            case _:  # whose text may hold a secret
                cause = f"It met a fault of ours, {type(failure).__name__}"
                log.error("Could not judge a trace: %s.", type(failure).__name__)
        return f"otel-causal did not check this trace, so its times are as stored. {cause}."


def _left(deadline: float) -> float:
    return deadline - asyncio.get_running_loop().time()
