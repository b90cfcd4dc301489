"""Which spans share a clock."""

import pytest

import otel_causal
from tests.support.clocks import clocks_of, wrong
from tests.support.fleets import Fleet, linked
from tests.support.spans import shifts_in
from tests.support.traffic import drifting, steady, stepping


def sharing_a_machine(links, errors, **resource):
    """The services x and y both run on `node`."""
    fleet = Fleet(1, [*linked("a b c a"), *links], errors)
    for service in "xy":
        fleet.resources[f"{service}-0"] = {"host.name": "node"} | resource.get(service, {})
    return fleet


def moved(fleet):
    shifts = shifts_in(*(r.SerializeToString() for r in otel_causal.repair(fleet.requests())))
    return {work.host for work in fleet.work if shifts[work.span_id]}


@pytest.mark.parametrize("error", [steady(-600_000), drifting(-30, -100), stepping(0, 90, -2000)])
@pytest.mark.parametrize(
    "links",
    [
        linked("a x y d"),
        linked("a x", "b y"),
        [*linked("a x"), *linked("b y", kind="message")],
    ],
    ids=["it calls a machine that nothing else does", "its own callers", "one way"],
)
def test_a_process_that_differs_from_its_machine_is_named_and_moved_alone(links, error):
    fleet = sharing_a_machine(links, {"y-0": error})
    clocks = clocks_of(fleet)
    assert (wrong(clocks), clocks["node"].verdict) == ({"node/y": "behind"}, "ok")
    assert moved(fleet) == {"y-0"}


@pytest.mark.parametrize("error", [steady(40), drifting(5, 500), stepping(0, 50, 9)])
def test_processes_that_are_wrong_together_are_their_machine(error):
    fleet = sharing_a_machine(linked("a x y b", "c y"), {"x-0": error, "y-0": error})
    assert wrong(clocks_of(fleet)) == {"node": "ahead"}


def test_a_wrong_machine_and_a_process_that_differs_from_it_are_both_named():
    fleet = sharing_a_machine(linked("a x", "b y"), {"x-0": steady(40), "y-0": steady(-900)})
    assert wrong(clocks_of(fleet)) == {"node": "ahead", "node/y": "behind"}


def test_machines_with_one_name_and_two_ids_stay_apart():
    ids = {"x": {"host.id": "1"}, "y": {"host.id": "2"}}
    fleet = sharing_a_machine(linked("a x y"), {"y-0": steady(-9)}, **ids)
    report = otel_causal.check(fleet.requests())
    assert {c.id: c.verdict for c in report.clocks if "node" in c.id} == {
        "node#1": "ok",
        "node#2": "behind",
    }
    assert {(v.category, v.blamed_clock) for v in report.violations} == {("skew", "node#2")}


@pytest.mark.parametrize(
    "resources",
    [
        {"x": {"host.id": "1"}, "y": {"host.id": "1"}},
        {"x": {"host.id": "1"}},
        {name: {"host.id": name, "causal.clock": "node"} for name in "xy"},
    ],
)
def test_a_name_stays_plain_unless_two_ids_claim_it(resources):
    fleet = sharing_a_machine(linked("a x y"), {}, **resources)
    assert [name for name in clocks_of(fleet) if "node" in name] == ["node"]


@pytest.mark.parametrize("kind", ["answered", "outliving"])
def test_a_machine_whose_processes_are_tied_only_loosely_is_not_split_into_two_votes(kind):
    links = [*linked("a x"), *linked("a b", "x y", kind=kind, out=5000, back=4000), *linked("b y")]
    fleet = Fleet(1, links, {"x-0": steady(-30), "y-0": steady(-30)})
    fleet.resources = {f"{n}-0": {"host.name": "two" if n in "xy" else "one"} for n in "abxy"}
    assert wrong(clocks_of(fleet)) == {"one": "suspect", "two": "suspect"}


def test_a_machine_has_one_vote_however_many_of_its_processes_are_apart():
    fleet = Fleet(1, linked("a x y", "x z"), {"y-0": steady(70), "z-0": steady(70)})
    fleet.resources = {f"{name}-0": {"host.name": "node"} for name in "xyz"}
    assert wrong(clocks_of(fleet)) == {"node/y": "ahead", "node/z": "ahead"}
