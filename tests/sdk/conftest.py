import pytest
from opentelemetry import propagate, trace

import otel_causal
from otel_causal.attributes import SDK_VARIABLES
from tests.sdk.support import Recorder


@pytest.fixture(autouse=True)
def clean_process(monkeypatch):
    for variable in SDK_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    propagator = propagate.get_global_textmap()
    yield
    otel_causal.uninstrument()
    propagate.set_global_textmap(propagator)


@pytest.fixture
def recorder(monkeypatch):
    """The global provider, for one test: the public setter works once a process."""
    recorder = Recorder({"causal.clock": "here"})
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", recorder.provider)
    return recorder
