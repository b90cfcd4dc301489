from __future__ import annotations

import json

import click

from otel_causal import units
from otel_causal.cli import options
from otel_causal.clocks.replay import default_epoch, whole_epochs
from otel_causal.replay.feasibility import Load, Sizes, stamp_sizes
from otel_causal.report.words import duration


@click.command(context_settings={"show_default": True})
@click.option("--processes", metavar="N", type=int, required=True, help="From 2 to 1,024.")
@click.option(
    "--rate", metavar="N", type=float, required=True, help="Messages a second from each process."
)
@click.option(
    "--skew",
    metavar="DURATION",
    type=options.Parsed(units.duration),
    required=True,
    help="The most that any two clocks differ.",
)
@click.option(
    "--epoch",
    metavar="DURATION",
    type=options.Parsed(units.duration),
    help="The clock's resolution.  [default: a tenth of the skew]",
)
@click.option(
    "--delay",
    metavar="DURATION",
    type=options.Parsed(units.duration),
    default="8us",
    help="A message's time in flight.",
)
@click.option(
    "--budget",
    metavar="WORDS",
    type=click.IntRange(min=1),
    default=4,
    help="The largest mean stamp to accept, in 64-bit words.",
)
@options.format_option
def feasibility(
    processes: int,
    rate: float,
    skew: int,
    epoch: int | None,
    delay: int,
    budget: int,
    output_format: str,
) -> int:
    """Simulate how large replay-clock stamps get under a load.

    Exits with 1 if the mean stamp is over the budget, or any stamp is too large for tracestate.
    """
    epoch = default_epoch(skew) if epoch is None else epoch
    if 0 < epoch <= skew:
        skew = whole_epochs(skew, epoch)
    load = Load(processes, rate, delay, skew, epoch)
    sizes = stamp_sizes(load)
    fits = sizes.mean_words <= budget and not sizes.too_large_share
    if output_format == "json":
        verdict = {"budget_words": budget, "fits": fits}
        click.echo(json.dumps(load._asdict() | sizes._asdict() | verdict))
    else:
        click.echo(_text(load, sizes, budget, fits))
    return 0 if fits else 1


def _text(load: Load, sizes: Sizes, budget: int, fits: bool) -> str:
    return (
        f"{'Fits' if fits else 'Does not fit'}: the mean stamp is {sizes.mean_words:.2f} words, "
        f"for a budget of {budget}.\n"
        f"99% take at most {sizes.p99_words} words and the largest {sizes.max_words}, "
        f"with {sizes.mean_entries:.1f} entries on average.\n"
        f"{sizes.too_large_share:.2%} are too large for tracestate.\n"
        f"Simulated: {load.processes:,} processes, {load.rate:,g} messages a second each, "
        f"delay {duration(load.delay_ns)}, skew {duration(load.skew_ns)}, "
        f"epoch {duration(load.epoch_ns)}."
    )
