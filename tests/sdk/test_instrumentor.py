import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import otel_causal
from tests.sdk.support import Recorder, run_python, stamp_in, stamped


def test_every_provider_is_stamped_whenever_it_was_made(recorder):
    earlier = Recorder()
    otel_causal.instrument()
    assert all(stamped(each.one()) for each in (recorder, earlier, Recorder()))


def test_a_provider_passed_in_is_the_only_one_stamped(recorder):
    chosen = Recorder()
    otel_causal.instrument(chosen.provider)
    assert (stamped(chosen.one()), stamped(recorder.one())) == (True, False)


def test_processors_added_later_are_still_flushed(recorder):
    flushed = []

    class Later(SpanProcessor):
        def force_flush(self, timeout_millis=30000):
            flushed.append(True)
            return True

    otel_causal.instrument(recorder.provider)
    recorder.provider.add_span_processor(Later())
    assert recorder.provider.force_flush()
    assert flushed


@pytest.mark.parametrize("passed", [False, True])
def test_many_calls_are_undone_by_one_and_can_be_redone(recorder, passed):
    provider = recorder.provider if passed else None
    before = Span.start, Span.end, propagate.get_global_textmap()
    for _ in range(2):
        otel_causal.instrument(provider)
        otel_causal.instrument(provider)
        assert stamped(recorder.one())
        otel_causal.uninstrument()
        assert not recorder.one().attributes
        assert (Span.start, Span.end, propagate.get_global_textmap()) == before


def test_undoing_spares_another_librarys_patch(recorder):
    otel_causal.instrument()
    ours, seen = Span.start, []
    Span.start = lambda span, **options: (seen.append(span), ours(span, **options))
    try:
        otel_causal.uninstrument()
        assert not stamped(recorder.one())
        assert len(seen) == 1
    finally:
        Span.start = ours


def test_a_propagator_set_later_still_carries_the_stamp(recorder):
    otel_causal.instrument()
    propagate.set_global_textmap(TraceContextTextMapPropagator())
    with recorder.tracer.start_as_current_span("send"):
        propagate.inject(headers := {})
    assert stamp_in(headers).clock == "here"


def test_an_unusable_provider_is_logged_not_raised(caplog):
    otel_causal.instrument(trace.NoOpTracerProvider())
    assert "could not instrument" in caplog.text


def test_the_application_can_set_its_provider_afterwards():
    program = """
        import otel_causal
        from opentelemetry import trace
        otel_causal.instrument(trace.get_tracer_provider())

        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(provider := TracerProvider())
        (span := trace.get_tracer("engine").start_span("request", start_time=1)).end()
        print(trace.get_tracer_provider() is provider, "causal.hlc.end" in span.attributes)
    """
    assert run_python(program) == "True True"


def test_it_loads_under_opentelemetry_instrument():
    program = """
        from opentelemetry import propagate, trace
        with trace.get_tracer("app").start_as_current_span("work"):
            propagate.inject(headers := {})
        print(headers["tracestate"])
    """
    output = run_python(
        program,
        str(Path(sys.executable).with_name("opentelemetry-instrument")),
        OTEL_CAUSAL_CLOCK="rack-1",
        OTEL_TRACES_EXPORTER="console",
        OTEL_METRICS_EXPORTER="none",
        OTEL_LOGS_EXPORTER="none",
    )
    assert stamp_in({"tracestate": output.splitlines()[0]}).clock == "rack-1"
    assert '"causal.hlc.end"' in output


def test_importing_loads_no_server_dependency():
    program = """
        import sys, otel_causal
        print("opentelemetry" in sys.modules)
        from otel_causal import *
        instrument()
        print([*{"grpc", "google.protobuf", "aiohttp", "numpy"} & sys.modules.keys()])
        print(__version__)
    """
    assert run_python(program).splitlines() == ["False", "[]", version("otel-causal")]
