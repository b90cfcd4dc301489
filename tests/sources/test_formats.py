import gzip
import io
import json

import pytest
import zstandard

import otel_causal
from otel_causal.basics import InputError
from otel_causal.processor.capture import Capture
from otel_causal.settings import Settings
from otel_causal.sources.files import files_in
from otel_causal.sources.formats.detect import requests_in
from otel_causal.sources.formats.writers import WRITERS
from otel_causal.sources.spans import read_files
from otel_causal.spans.encode import count_records
from otel_causal.spans.schema import WholeSpan
from tests.support.spans import Sketch, document, wire

ONE, TWO = Sketch("café", 0, 9), Sketch("two", 1, 2, "b", "café")
BOTH = json.dumps(document(ONE, TWO), indent=2, ensure_ascii=False)
LINES = "".join(json.dumps(document(s), ensure_ascii=False) + "\n" for s in (ONE, TWO))


def framed(*messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


FORMS = {
    "json": BOTH.encode(),
    "json lines": LINES.encode(),
    "documents in a row": "".join(json.dumps(document(s), indent=1) for s in (ONE, TWO)).encode(),
    "among metrics": ('{"resourceMetrics":[]}\n' + LINES).encode(),
    "blank lines and CRLF": ("\n\n" + LINES.replace("\n", "\r\n \r\n")).encode(),
    "byte order mark": BOTH.encode("utf-8-sig"),
    "joined files with marks": b"".join(
        line.encode("utf-8-sig") for line in LINES.splitlines(True)
    ),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 unmarked": BOTH.encode("utf-16-be"),
    "tempo": json.dumps({"batches": document(ONE, TWO)["resourceSpans"]}).encode(),
    "tempo v2": json.dumps({"trace": document(ONE, TWO)}).encode(),
    "protobuf": wire(ONE, TWO),
    "framed": framed(wire(ONE), b"", wire(TWO)),
    "framed zstd": framed(*(zstandard.compress(wire(s)) for s in (ONE, TWO))),
    "framed zstd json": framed(*(zstandard.compress(s.encode()) for s in LINES.splitlines())),
}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "zstd frames": lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
}


def names_in(path):
    capture = Capture(Settings(), keep_bytes=True)
    read_files(files_in([path]), capture)
    records = [one for runs in capture.requests() for _, run in runs for one in run]
    return [WholeSpan.FromString(record).name.decode() for record in records]


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_reads_alike(tmp_path, data, pack):
    (tmp_path / "capture").write_bytes(pack(data))
    assert names_in(tmp_path / "capture") == ["café", "two"]


def test_protobuf_whose_length_looks_like_a_brace(tmp_path):
    sketches = (Sketch("x" * length, 0, 1) for length in range(1, 60))
    sketch = next(sketch for sketch in sketches if wire(sketch).startswith(b"\n{"))
    (tmp_path / "capture").write_bytes(wire(sketch))
    assert names_in(tmp_path / "capture") == [sketch.name]


def test_a_folder_is_read_whole_less_its_hidden_files(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day" / "b.pb").write_bytes(wire(TWO))
    (tmp_path / "a.pb").write_bytes(wire(ONE))
    (tmp_path / ".DS_Store").write_bytes(b"Bud1")
    assert names_in(tmp_path) == ["café", "two"]


BAD = {
    "a cut line": ((LINES + LINES[:40]).encode(), "line 3, column"),
    "a broken document": (BOTH.replace('"scopeSpans":', '"scopeSpans"', 1).encode(), "line 20,"),
    "a wrong type": ((LINES + '{"resourceSpans": [5]}').encode(), "line 3: not OTLP JSON"),
    "other json": (b'{"hello": 1}', "not in a known format. Known: OTLP.*Jaeger.*Zipkin"),
    "another list": (b"[1, 2]", "not in a known format"),
    "other data": (b'{"data": ["shop"]}', "not in a known format"),
    "text": (b"trace,span\n1,2\n", "not in a known format"),
    "a fence": (f"```json\n{BOTH}\n```".encode(), "begins with '```json', so it is not in a"),
    "a cut frame": (framed(wire(ONE), wire(TWO))[:-3], "message 2: cut short"),
    "cut protobuf": (wire(ONE)[:-3], "wire format is corrupt"),
    "cut gzip": (gzip.compress(LINES.encode())[:-9], "ended before"),
    "cut zstd": (zstandard.compress(LINES.encode())[:-9], "cut short"),
    "deep json": (b"[" * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize(("data", "cause"), BAD.values(), ids=BAD)
def test_an_unreadable_file_is_named_with_the_place(tmp_path, data, cause):
    (tmp_path / "capture").write_bytes(data)
    with pytest.raises(InputError, match=f"capture: .*{cause}"):
        names_in(tmp_path / "capture")


def test_one_large_request_is_read_in_pieces_between_its_resources():
    sizes = (10, 2**20 - 200, 100, 3 * 2**20, 10)
    sketches = [
        Sketch("s", 0, 1, str(n), attributes={"x": "x" * size}) for n, size in enumerate(sizes)
    ]
    data = wire(*sketches)
    pieces = [piece for _, piece in requests_in(io.BufferedReader(io.BytesIO(data)))]
    assert b"".join(pieces) == data
    assert sum(map(count_records, pieces)) == 5
    assert max(map(len, pieces)) < len(data) - 2**19


@pytest.mark.parametrize(("status", "count"), [("PARTIAL", 1), (1, 1), ("COMPLETE", 0), (None, 0)])
def test_a_trace_that_tempo_cut_short_is_said_to_be(tmp_path, status, count):
    (tmp_path / "t").write_text(json.dumps({"trace": document(ONE, TWO), "status": status}))
    assert sum("PARTIAL" in caveat for caveat in otel_causal.check(tmp_path).caveats) == count


@pytest.mark.parametrize("packed", [0xC0A80007, 0xC0A80007 - 2**32, str(0xC0A80007)])
def test_jaegers_packed_address_names_a_clock_in_otlp_too(packed):
    early = Sketch("early", -5, 2, None, "café", resource={"ip": packed})
    assert [found.clock for found in otel_causal.check(wire(ONE, early)).violations] == [
        "192.168.0.7"
    ]


LARGE = [
    Sketch(f"s{n}", 0, 1, trace=f"t{n % 50}", attributes={"x": "é" * 500}) for n in range(1500)
]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_large_document_is_read_bit_by_bit_to_the_same_spans(tmp_path, write, indent):
    whole = json.loads("".join(write([wire(*LARGE)], {})))
    (tmp_path / "capture").write_text(json.dumps(whole, indent=indent))
    assert sorted(names_in(tmp_path / "capture")) == sorted(sketch.name for sketch in LARGE)
