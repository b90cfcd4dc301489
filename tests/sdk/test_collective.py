import uuid

import pytest
from opentelemetry import trace
from opentelemetry.trace import StatusCode

from otel_causal import collective
from otel_causal.sdk import faults
from tests.sdk.support import SECOND, run_python, stamped
from tests.support.running import eventually

PREFIX = "causal.collective."
LAUNCHER = "RANK", "WORLD_SIZE", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for variable in LAUNCHER:
        monkeypatch.delenv(variable, raising=False)


def marks(span):
    found = span.attributes.items()
    return {key.removeprefix(PREFIX): value for key, value in found if key.startswith(PREFIX)}


def marked(recorder, **arguments):
    with collective("barrier", **arguments):
        pass
    return marks(recorder.spans[-1])


def test_the_span_is_current_stamped_and_holds_every_argument(recorder):
    given = {"job": "j", "group": "g", "sequence": 0, "rank": 5, "world_size": 2}
    given |= {"completes": False, "step": 0, "root": 0, "dense": True}
    with collective("all_to_all", **given):
        current = trace.get_current_span().get_span_context()
    (span,) = recorder.spans
    assert (span.name, span.context, stamped(span)) == ("all_to_all", current, True)
    assert marks(span) == given | {"operation": "all_to_all"}


def test_each_group_counts_its_own_calls(recorder):
    job = str(uuid.uuid4())
    found = [marked(recorder, job=job, group=g, rank=0, world_size=2) for g in "aabab"]
    assert [each["sequence"] for each in found] == [0, 1, 0, 2, 1]


def test_each_direction_counts_its_own_messages(recorder):
    job = str(uuid.uuid4())
    for operation, peer in [("send", 1), ("recv", 1), ("send", 2), ("send", 1)]:
        with collective(operation, job=job, rank=0, peer=peer):
            pass
    found = [(one["peer"], one["sequence"]) for one in map(marks, recorder.spans)]
    assert found == [(1, 0), (1, 0), (2, 0), (1, 1)]


def test_a_long_wait_is_told_while_it_lasts(recorder):
    with collective("barrier", job="j", sequence=4, rank=0, world_size=2):
        eventually(lambda: recorder.spans)
    notice, whole = recorder.spans
    told = {"pending": True, "completes": False, "blocked_ns": marks(notice)["blocked_ns"]}
    assert (marks(notice), notice.start_time) == (marks(whole) | told, whole.start_time)
    assert told["blocked_ns"] >= 3 * SECOND


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({}, "default"),
        ({"TORCHELASTIC_RUN_ID": "run", "SLURM_JOB_ID": "7"}, "run"),
        ({"TORCHELASTIC_RUN_ID": "none", "SLURM_JOB_ID": "7"}, "7"),
        ({"TORCHELASTIC_RUN_ID": "run", "TORCHELASTIC_RESTART_COUNT": "2"}, "run-restart-2"),
    ],
)
def test_the_launcher_supplies_the_defaults(recorder, monkeypatch, variables, job):
    for name, value in (variables | {"RANK": "3", "WORLD_SIZE": "8"}).items():
        monkeypatch.setenv(name, value)
    identity = {"job": job, "group": "world", "sequence": 1, "rank": 3, "world_size": 8}
    assert marked(recorder, sequence=1) == identity | {"operation": "barrier", "completes": True}


def test_an_exception_marks_the_span_and_is_raised_again(recorder):
    with pytest.raises(TimeoutError), collective("barrier", rank=0, world_size=2):
        raise TimeoutError("a peer is gone")
    (span,) = recorder.spans
    assert (span.status.status_code, marks(span)["rank"]) == (StatusCode.ERROR, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "pass rank, or set RANK"),
        ({"rank": 0, "group": "shard"}, "needs its own world_size"),
        ({"rank": 0.5}, "cannot be interpreted as an integer"),
    ],
)
def test_bad_arguments_give_a_plain_span_and_a_warning(
    recorder, monkeypatch, caplog, arguments, cause
):
    monkeypatch.setenv("WORLD_SIZE", "8")
    monkeypatch.setattr(faults, "_reported", set())
    assert marked(recorder, **arguments) == {}
    assert cause in caplog.text


def test_the_block_runs_without_a_provider():
    program = """
        import otel_causal
        with otel_causal.collective("barrier", rank=0, world_size=2):
            print("ran")
    """
    assert run_python(program) == "ran"
