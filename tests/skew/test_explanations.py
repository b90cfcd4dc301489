"""The guarantee, on conflicts alone."""

import numpy as np

from otel_causal.skew import explanations
from otel_causal.skew.explanations import REFERENCE, Voters


def blamed(pairs, among):
    return explanations.blamed(pairs, np.ones(pairs.shape, bool), among)


def suspects(pairs, among):
    return explanations.suspects(pairs, np.ones(pairs.shape, bool), among)


def voters(count, references=(), strangers=()):
    weight, each = np.ones(count), np.arange(count)
    weight[[*references]] = REFERENCE
    return Voters(weight, np.isin(each, strangers), np.zeros(count, bool))


def conflicts_among(draw, count, wrong):
    """Any that sound bounds could show: each has a wrong clock at one end."""
    pairs = draw.choice(wrong, 3 * count), draw.integers(count, size=3 * count)
    pairs = np.array(pairs)[:, : draw.integers(1, 3 * count)]
    return pairs[:, pairs[0] != pairs[1]]


def test_no_right_clock_is_proven_wrong_while_at_most_a_third_are():
    proven = 0
    for seed in range(3000):
        draw = np.random.default_rng(seed)
        count = draw.integers(2, 30)
        order = draw.permutation(count)
        wrong = order[: draw.integers(1, max(count // 3, 1) + 1)]
        references = order[len(wrong) :][: draw.choice([0, 0, 1, 2])]
        found = blamed(conflicts_among(draw, count, wrong), voters(count, references))
        named = {clock for clock, proof in found.items() if proof == "proven"}
        assert named <= {*wrong}, seed
        proven += len(named)
    assert proven > 3000


def test_with_more_than_a_third_wrong_nothing_is_proven():
    halves = np.array([(one, other) for one in range(3) for other in range(3, 6)]).T
    assert blamed(halves, voters(6)) == {}
    assert suspects(halves, voters(6)) == {*range(6)}


def test_two_wrong_clocks_of_five_are_named_if_the_hub_has_an_alibi():
    pairs, five = np.array([[0, 0, 0, 1, 1], [2, 3, 4, 2, 3]]), voters(5)
    assert blamed(pairs, five) == {}
    five.has_an_alibi[2] = True
    assert blamed(pairs, five) == {0: "simplest", 1: "simplest"}


def test_strangers_neither_blame_nor_are_blamed():
    star = np.array([[0, 0, 0], [1, 2, 3]])
    assert blamed(star, voters(4)) == {0: "proven"}
    assert blamed(star, voters(4, strangers=[1, 2])) == {}
    assert blamed(star, voters(4, strangers=[0])) == {}
