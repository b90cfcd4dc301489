import asyncio
import inspect

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

import otel_causal
from otel_causal import causal_span
from tests.sdk.support import hlc, run_python, stamped


def function(error: Exception | None = None) -> str:
    if error:
        raise error
    return trace.get_current_span().name


async def coroutine(error=None):
    await asyncio.sleep(0)
    return function(error)


def generator(error=None):
    yield function(error)


async def async_generator(error=None):
    yield await coroutine(error)


def result_of(call):
    async def drain():
        return [item async for item in call]

    if inspect.isasyncgen(call):
        return asyncio.run(drain())[0]
    if inspect.isgenerator(call):
        return [*call][0]  # noqa: RUF015 (runs it to its end)
    return asyncio.run(call) if inspect.iscoroutine(call) else call


every_kind = pytest.mark.parametrize("plain", [function, coroutine, generator, async_generator])


@every_kind
@pytest.mark.parametrize("instrumented", [False, True])
def test_each_kind_runs_in_one_stamped_span(recorder, plain, instrumented):
    if instrumented:
        otel_causal.instrument()
    assert result_of(causal_span(plain)()) == plain.__name__
    [span] = recorder.spans
    assert hlc(span)[0] < hlc(span)[1]
    assert span.status.status_code is StatusCode.UNSET


@every_kind
def test_each_kind_keeps_its_signature_and_nature(plain):
    natures = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for look in (inspect.signature, lambda each: each.__name__, *natures):
        assert look(causal_span(plain)) == look(plain)


@every_kind
def test_each_kind_records_an_exception_and_raises_it(recorder, plain):
    with pytest.raises(ValueError, match="no"):
        result_of(causal_span(plain)(ValueError("no")))
    [span] = recorder.spans
    assert (span.status.description, stamped(span)) == ("ValueError: no", True)
    assert [event.name for event in span.events] == ["exception"]


def test_name_kind_and_attributes(recorder):
    assert causal_span("infer", kind=SpanKind.SERVER, attributes={"m": 1})(function)() == "infer"
    assert (recorder.spans[0].kind, recorder.spans[0].attributes["m"]) == (SpanKind.SERVER, 1)


def test_methods_and_callable_objects(recorder):
    class Model:
        method = causal_span(lambda self: self)
        of_class = causal_span(classmethod(lambda cls: cls))
        static = causal_span()(staticmethod(lambda: 3))

        async def __call__(self):
            return function()

    model = Model()
    assert (model.method(), model.of_class(), model.static()) == (model, Model, 3)
    assert asyncio.run(causal_span(model)()).endswith("Model")
    assert len(recorder.spans) == 4


def test_a_generator_is_transparent_and_keeps_its_spans_to_itself(recorder):
    @causal_span
    def talk():
        with recorder.tracer.start_as_current_span("inner"):
            try:
                yield (yield "ready")
            except KeyError:
                yield function()
        return "done"

    talking = talk()
    assert [next(talking), talking.send(5), talking.throw(KeyError())] == ["ready", 5, "inner"]
    assert trace.get_current_span() is trace.INVALID_SPAN
    with pytest.raises(StopIteration, match="done"):
        next(talking)
    assert recorder.spans[0].parent == recorder.spans[1].context


def test_an_async_generator_is_transparent_and_may_be_abandoned(recorder, caplog):
    cleaned = []

    @causal_span("talk")
    async def talk():
        try:
            yield (yield "ready")
        except KeyError:
            yield function()
        finally:
            await asyncio.sleep(0)
            cleaned.append(function())

    talking = talk()

    async def listen():
        heard = [await anext(talking), await talking.asend(5), await talking.athrow(KeyError())]
        return heard, trace.get_current_span()

    assert asyncio.run(listen()) == (["ready", 5, "talk"], trace.INVALID_SPAN)
    assert (cleaned, len(recorder.spans), caplog.text) == (["talk"], 1, "")


def test_closing_and_cancelling_are_not_errors(recorder):
    async def cancel():
        task = asyncio.create_task(causal_span(asyncio.Event().wait)())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    next(items := causal_span(generator)())
    items.close()
    assert [span.status.status_code for span in recorder.spans] == [StatusCode.UNSET] * 2


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_failing_processor_does_not_fail_the_call(recorder, hook):
    failing = type("Failing", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})
    recorder.provider.add_span_processor(failing())
    assert causal_span(lambda: 3)() == 3


def test_it_works_before_and_after_a_provider_is_set():
    program = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from otel_causal import causal_span
        work = causal_span(trace.get_current_span)
        print(work().is_recording())
        trace.set_tracer_provider(TracerProvider())
        print("causal.hlc.end" in work().attributes)
    """
    assert run_python(program).split() == ["False", "True"]
