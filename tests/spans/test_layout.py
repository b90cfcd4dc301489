import random

import pytest

from otel_causal.spans.encode import runs_of
from otel_causal.spans.layout import Layout
from otel_causal.spans.request import read_request
from tests.support.encodings import Requests
from tests.support.spans import Sketch, span_id, wire


def records_in(data):
    """With the resource and the scope of each, as protobuf's own parser finds them."""
    return [(envelope, record) for envelope, run in runs_of(data) for record in run]


@pytest.mark.parametrize("seed", range(30))
def test_an_edit_leaves_every_other_byte_of_every_span_and_envelope(seed):
    draw = random.Random(seed)
    data = Requests(draw, draw.choice([0, 0.3, 0.9])).request(draw.choice([2, 10, 40]))
    layout, wanted = Layout(data), dict(enumerate(records_in(data)))
    assert [layout.get(index) for index in wanted] == list(wanted.values())
    assert layout.edited() == (data, len(wanted))

    for index in draw.sample(list(wanted), draw.randint(1, len(wanted))):
        if draw.random() < 0.7:
            assert layout.take(index) == wanted.pop(index)
        else:
            envelope, record = wanted[index]
            wanted[index] = envelope, record + b"\x2a\x03new" * draw.choice([1, 5000])
            layout.put(index, wanted[index][1])
    edited, count = layout.edited()
    assert (records_in(edited), count) == (list(wanted.values()), len(wanted))
    assert len(runs_of(edited)) <= len(runs_of(data))  # no scope is repeated


@pytest.mark.parametrize(
    "ids",
    [
        {"trace_id": b""},
        {"trace_id": bytes(16)},
        {"trace_id": b"8 bytes!"},
        {"span_id": b""},
        {"span_id": bytes(8)},
        {"span_id": b"nine byte"},
        {"parent_span_id": b"short"},
        {"parent_span_id": b"short", "trace_state": "a=b"},
    ],
)
@pytest.mark.parametrize("place", range(3))
def test_only_the_span_with_a_bad_id_is_set_aside(ids, place):
    sketches = [Sketch(str(number), 0, 1, parent="root") for number in range(2)]
    bad = Sketch("bad", 0, 1, wire=ids)
    request = read_request(wire(*sketches[:place], bad, *sketches[place:]))
    assert (request.layout.data, request.spans) == (wire(*sketches), 2)
    assert request.bad_spans == runs_of(wire(bad))


def test_a_64_bit_trace_id_padded_with_zeros_is_sound():
    data = wire(Sketch("a", 0, 1, wire={"trace_id": bytes(8) + span_id("trace")}))
    assert read_request(data).layout.data is data
