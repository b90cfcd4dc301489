"""Which clock is wrong, by how much, and since when. Proof decides, and estimates describe.

`solve` runs the steps in this order, and docs/clocks.md explains them to users.

    evidence, observe   a sample of the edges between processes
    habits, ticks       what instrumentation does that only looks like skew
    bounds, hops        what each edge proves: offset(second) - offset(first) <= gap
    episodes            when a hop ran backwards
    conflicts           the pairs of clocks that cannot both have been right then
    processes           which processes share their machine's clock
    explanations        whom the conflicts blame; the guarantee is argued there
    verdicts            the same for each clock, over time

Nothing below can blame a clock in a way that pages.

    offsets             a steady offset for every clock with traffic both ways
    estimates, track    a line over time for each clock that is accused
    margins             a pipeline's stage that moved by less than its hops take
    incidents           when a blamed clock was wrong, and whether it is fixed
    ranges, witnesses   the bounds and the edges that are shown with each clock
    describe, survey    all of it, as the rest of the program reads it
"""
