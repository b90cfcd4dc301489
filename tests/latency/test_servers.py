"""Spans as each inference server's source makes them. vLLM's are in test_latency.py."""

import pytest

from otel_causal.basics import MS
from otel_causal.spans.model import SERVER
from tests.latency.test_latency import measured
from tests.support.spans import Sketch, captured, wire


def phases(*sketches):
    found, _ = measured(wire(*sketches))
    totals = {}
    for row in found.rows:
        totals[row.place.phase] = totals.get(row.place.phase, 0) + round(row.total / MS)
    return totals, [row.median.corrected / MS for row in found.first_tokens]


def sglang(trace="trace", ahead=0, instances=("one", "two")):
    def span(name, start, end, parent, thread=None, **attributes):
        is_far = name.startswith(("Sched", "prefill", "decode"))
        resource = {"service.name": "sglang", "service.instance.id": instances[is_far]}
        resource = {key: value for key, value in resource.items() if value}
        if thread:
            attributes = {"thread_label": thread, "host_id": name[-18:-10] * 4}
        times = (ms + 1000 * len(trace) + ahead * is_far for ms in (start, end))
        return Sketch(
            name, *times, None, parent, trace=trace, resource=resource, attributes=attributes
        )

    root, near, far = (
        " Req c4a5f5c7",
        "Tokenizer(host:0a1b2c3d | pid:61)",
        "Scheduler(host:9f8e7d6c | pid:62)",
    )
    told = {
        "time_to_first_token": 0.051,
        "time_in_model_prefill": 0.05,
        "time_in_model_decode": 0.155,
    }
    return [
        span("tokenize", 0, 1, near),
        span("prefill_waiting", 2, 6, far),
        span("prefill_forward", 6, 46, far),
        span("decode_transferred", 46, 50, far),
        span("decode_forward", 50, 205, far),
        span(near, 0, 206, root, "Tokenizer"),
        span(far, 2, 205, root, "Scheduler"),
        span(root, 0, 206, None, **{f"gen_ai.latency.{key}": s for key, s in told.items()}),
    ]


def test_sglang():
    expected = {"queue": 4, "prefill": 40, "transfer": 4, "decode": 155, None: 3}
    assert phases(*sglang()) == (expected, [51])


def test_all_of_an_sglang_process_reads_the_clock_that_its_threads_name():
    capture = captured(wire(*sglang(ahead=-30)[:5]), wire(*sglang(ahead=-30)[5:]))
    (violation,) = capture.examine().violations
    assert (violation.cause.origin.clock, violation.effect.origin.clock) == ("0a1b2c3d", "9f8e7d6c")
    assert {origin.clock for origin in capture.origins} == {"0a1b2c3d", "9f8e7d6c"}


def test_sglang_processes_that_look_alike_get_neither_machines_name():
    origins = captured(wire(*sglang(instances=("", "")))).origins
    assert {(origin.clock, origin.named) for origin in origins} == {("sglang", False)}


def test_any_other_host_id_names_no_clock():
    listing = Sketch("book", 0, 1, None, attributes={"host_id": "12345678"})
    assert not any(origin.named for origin in captured(wire(listing)).origins)


def test_dynamo():
    def worker(role, start, end, ttft):
        attributes = {"disagg_role": role, "ttft_ms": ttft}
        return Sketch(f"engine.generate {role}", start, end, role, "root", attributes=attributes)

    workers = worker("prefill", 1, 41, "40.00"), worker("decode", 42, 200, "8.00")
    expected = {"prefill": 40, "transfer": 8, "decode": 150, None: 3}
    assert phases(Sketch("root", 0, 201), *workers) == (expected, [50])


def test_llm_d_counts_its_first_token_from_the_proxys_start():
    told = {"llm_d.pd_proxy.true_ttft_ms": 61.5}
    spans = [
        Sketch("llm_d.pd_proxy.request", 0, 80, kind=SERVER),
        Sketch("llm_d.pd_proxy.prefill", 1, 61, parent="llm_d.pd_proxy.request"),
        Sketch("llm_d.pd_proxy.decode", 62, 80, parent="llm_d.pd_proxy.request", attributes=told),
    ]
    assert phases(*spans) == ({"prefill": 60, "decode": 18, None: 2}, [pytest.approx(61.5)])


def test_triton_queues_a_request_until_it_computes():
    spans = [
        Sketch("InferRequest", 0, 33, kind=SERVER),
        Sketch("resnet", 1, 32, parent="InferRequest", kind=SERVER),
        Sketch("compute", 21, 31, parent="resnet", kind=SERVER),
    ]
    assert phases(*spans) == ({"queue": 20, None: 13}, [])
