from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from otel_causal.basics import InputError, printable
from otel_causal.cli import options
from otel_causal.cli.input import Input, with_input
from otel_causal.cli.loading import examine, load
from otel_causal.cli.output import STANDARD_OUTPUT, write_whole
from otel_causal.processor.capture import Capture
from otel_causal.replay import data as replay_data
from otel_causal.replay import words as replay_words
from otel_causal.replay.history import Replay, chosen_traces
from otel_causal.replay.partial_order import Event
from otel_causal.replay.properties import Result
from otel_causal.report.headline import Headline
from otel_causal.report.page import render_page
from otel_causal.report.words import counted
from otel_causal.settings import Settings

_QUESTIONS = ("step", "seed", "list_orders", "count", "ask", "before", "never_overlap")


@dataclass
class _Answer:
    lines: list[str]
    data: dict[str, Any]
    shown: Sequence[Event] = ()  # the order, or the beginning of one, for the page to suggest
    result: Result | None = None
    asked: Sequence[Event] = ()  # two events, whose order the page explains
    is_an_order: bool = False  # then `shown` is the answer, and may be very long
    failure: str | None = None  # what is wrong at the end of `shown`

    @property
    def headline(self) -> Headline:
        summary = self.lines[0].removesuffix(":")
        return Headline(
            self.result.status if self.result else "answer", summary.removesuffix(".") + "."
        )


@click.command()
@click.option(
    "--trace",
    metavar="ID",
    help="Replay this trace, rather than all of them together. Its page's address will do.",
)
@click.option("--step", is_flag=True, default=None, help="Choose each event from the frontier.")
@click.option("--seed", type=int, help="Print a random possible order.")
@click.option(
    "--list", "list_orders", is_flag=True, default=None, help="Print the possible orders."
)
@click.option("--count", is_flag=True, default=None, help="Count the possible orders.")
@click.option(
    "--cap", type=click.IntRange(1), help="Most orders to list or count.  [default: 20, 10000]"
)
@click.option("--ask", nargs=2, metavar="EVENT EVENT", help="Before, after or concurrent, and why.")
@click.option("--before", nargs=2, metavar="A B", help="Check that A always ends before B starts.")
@click.option("--never-overlap", metavar="X", help="Check that spans matching X never overlap.")
@click.option(
    "--order-by",
    metavar="KEY",
    help="Spans with a lower value end before those with a higher start.",
)
@click.option(
    "--per", metavar="KEY", help="Compare only spans with the same value, such as a lock's name."
)
@click.option("--ignore-times", is_flag=True, help="Order events by their causes alone.")
@options.format_option
@options.html_option
@with_input()
def replay(source: Input, html: Path | None, settings: Settings, **given: Any) -> int:
    """Show the orders in which the events of traces could really have happened.

    With no other option, prints one. A, B and X are selectors: a span's name, or terms such as
    service=billing,lock=orders, where * matches anything. EVENT is start:SELECTOR or end:SELECTOR.
    """
    if sum(given[question] is not None for question in _QUESTIONS) > 1:
        raise InputError("ask one thing at a time: an order, a count, a relation or a property")
    source.check_target(html)
    capture = load(source, Capture(settings, keep_bytes=True, raw_times=True))
    findings = examine(capture, source.scope)
    history = Replay(
        chosen_traces(capture, source.scope.trace),
        findings,
        given["order_by"],
        given["per"],
        given["ignore_times"],
    )
    if html and len(history.events) > replay_data.MOST_EVENTS:
        most = replay_data.MOST_EVENTS
        raise InputError(f"the page draws up to {most} events: use --trace, --since or --until")
    for caveat in history.caveats:
        click.echo(printable(caveat), err=True)
    answer = _answer(history, given)
    if html:
        write_whole(html, [_page(history, answer)])
    if given["output_format"] == "json":
        write_whole(STANDARD_OUTPUT, _in_json(answer, history.caveats))
    else:
        _show(
            chain(answer.lines, replay_words.numbered(answer.shown) if answer.is_an_order else ())
        )
    return answer.headline.exit_status


def _show(lines: Iterable[str]) -> None:
    write_whole(STANDARD_OUTPUT, (f"{printable(line)}\n" for line in lines))


def _in_json(answer: _Answer, caveats: list[str]) -> Iterator[str]:
    rest = json.dumps(answer.data | {"caveats": caveats})
    if answer.is_an_order:
        events = replay_data.events_in_json(answer.shown)
        yield '{"order": [' + next(events, "")
        yield from (f", {event}" for event in events)
        rest = "], " + rest.removeprefix("{")
    yield f"{rest}\n"


def _answer(history: Replay, given: dict[str, Any]) -> _Answer:
    if given["before"]:
        claim = "{!r} always ends before {!r} starts".format(*given["before"])
        result, failure = (
            history.always_before(*given["before"]),
            "{1} has started before {0} has ended.",
        )
        return _checked(history, claim, result, failure)
    if (selector := given["never_overlap"]) is not None:
        claim = f"spans that match {selector!r} never overlap"
        return _checked(history, claim, history.never_overlap(selector), "Open at once: {} and {}.")
    if given["ask"]:
        return _related(history, *map(history.event, given["ask"]))
    if given["count"]:
        cap = given["cap"] or 10_000
        found = history.count(cap)
        told = counted(found, "possible order") if found else f"More than {cap:,} possible orders"
        return _Answer([f"{told}."], {"count": found, "cap": cap})
    if given["list_orders"]:
        return _listed(history, given["cap"] or 20)
    order = _stepped(history) if given["step"] else history.order(given["seed"])
    partly = "The beginning of one" if len(order) < len(history.events) else "One"
    title = f"{partly} possible order of {counted(len(history.events), 'event')}:"
    return _Answer([title], {}, order, is_an_order=True)


def _json(events: Sequence[Event]) -> list[dict[str, Any]]:
    return [replay_data.event(event) for event in events]


def _checked(history: Replay, claim: str, result: Result, failure: str) -> _Answer:
    data = {"counterexample": _json(result.counterexample), "witnesses": _json(result.witnesses)}
    answer = _Answer([], {"status": result.status, **data}, result.counterexample, result)
    why = []
    if result.witnesses:
        first, second = result.witnesses
        answer.asked = end, _ = history.events[first.index + 1], second
        answer.failure = failure.format(*(f"{e.name} in {e.process}" for e in (first, second)))
        why = ["Why the second can start before the first has ended:"]
        why += [f"  {line}" for line in history.why(end, second)]
    answer.lines = list(replay_words.verdict(claim, result, why))
    return answer


def _related(history: Replay, first: Event, second: Event) -> _Answer:
    order, steps = history.relation(first, second)
    one, other = map(replay_words.describe, (first, second))
    told = f"{one} {order} {other}, in every possible order:"
    if not steps:
        told = f"Concurrent: nothing orders {one} and {other}."
    why = [
        {"before": replay_data.event(a), "after": replay_data.event(b), "reason": reason}
        for a, b, reason in steps
    ]
    lines = [told, *(f"  {line}" for line in history.why(first, second))]
    return _Answer(lines, {"relation": order, "steps": why}, asked=(first, second))


def _listed(history: Replay, cap: int) -> _Answer:
    orders = list(islice(history.orders(), cap + 1))
    complete = len(orders) <= cap
    lines = [
        f"{'All' if complete else 'The first'} {counted(len(orders[:cap]), 'possible order')}:"
    ]
    for number, order in enumerate(orders[:cap], 1):
        lines += [f"Order {number}", *replay_words.numbered(order)]
    return _Answer(
        lines, {"orders": [_json(order) for order in orders[:cap]], "complete": complete}
    )


def _stepped(history: Replay) -> list[Event]:
    walk = history.walk()
    while frontier := walk.frontier:
        _show(
            [
                f"After {counted(len(walk.done), 'event')}, next may be:",
                *replay_words.numbered(frontier),
            ]
        )
        click.echo("Choose a number (Enter for 1), b to go back, or q to stop: ", nl=False)
        line = sys.stdin.readline()
        choice = (line.strip().lower() or "1") if line else "q"
        if choice == "q":
            break
        if choice == "b" and walk.done:
            walk.back()
        elif choice.isdecimal() and 0 < int(choice) <= len(frontier):
            walk.take(frontier[int(choice) - 1])
        else:
            click.echo("That is not one of the choices.")
    click.echo()
    return walk.done


def _page(history: Replay, answer: _Answer) -> str:
    view = history.page_view(answer.shown, answer.result.witnesses if answer.result else ())
    view |= {"asked": [event.index for event in answer.asked], "failure": answer.failure}
    view["failing"] = len(answer.shown) if answer.failure else 0
    advice = [replay_words.DECLARE] * (answer.headline.status == "not-ruled-out")
    data = {"caveats": [*advice, *history.caveats], "replay": view}
    return render_page(answer.headline, data, ["replay"])
