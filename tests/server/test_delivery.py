"""No acknowledged span is lost, however slow or small the backend is."""

import gzip
import json

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tests.support.running import (
    GrpcBackend,
    HttpBackend,
    Sidecar,
    Switchable,
    eventually,
    run,
)
from tests.support.sending import Sender, serving
from tests.support.spans import Sketch, wire

Code = grpc.StatusCode
IN_MEMORY = "--no-spool", "--max-memory=1MiB"


def test_a_full_budget_pushes_back_with_a_delay_and_loses_nothing():
    sender = Sender()
    with Switchable(down=True) as backend, serving(backend, *IN_MEMORY) as sidecar:
        sender.fill(sidecar)
        trailers = dict(sender.refusal.trailing_metadata())
        (detail,) = Status.FromString(trailers["grpc-status-details-bin"]).details
        assert detail.value == trailers["google.rpc.retryinfo-bin"]
        assert RetryInfo.FromString(detail.value).retry_delay.seconds == 2
        reply = sidecar.post(sender.request(2000)[0])
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "2")
        assert sidecar.total("causal_spans_refused_total", reason="memory") == 2050
        backend.down = False
        backend.wait_for_all(sender.acknowledged)
        eventually(lambda: sender.offer(sidecar))


def test_a_dead_exporter_does_not_stall_a_live_one():
    sender = Sender()
    with Switchable(down=True) as dead, Switchable() as live:  # noqa: SIM117
        with serving(dead, "--export", live.url, "--no-spool") as sidecar:
            assert all(sender.offer(sidecar) for _ in range(20))
            live.wait_for_all(sender.acknowledged)
            assert sidecar.total("causal_queue_bytes", exporter=dead.url) > 400_000
            dead.down = False
            dead.wait_for_all(sender.acknowledged)


@pytest.mark.parametrize(
    "backend",
    [
        lambda: GrpcBackend(options=[("grpc.max_receive_message_length", 5000)]),
        lambda: HttpBackend(lambda data, request: len(data) > 5000 and (413, {})),
    ],
    ids=["grpc", "http"],
)
def test_a_batch_that_is_too_large_is_split_and_only_a_huge_span_is_lost(backend):
    data, names = Sender().request()
    with backend() as small, serving(small) as sidecar:
        sidecar.send(data + wire(Sketch("huge", 0, 1, attributes={"x": "x" * 9000})))
        assert [span.name for span in small.wait_for(50)] == names
        eventually(lambda: sidecar.total("causal_spans_rejected_total") == 1)


def test_a_request_too_large_to_hold_is_forwarded_unanalysed():
    with GrpcBackend() as backend, serving(backend, "--max-memory", "1MiB") as sidecar:
        sidecar.send(Sender().request(1500)[0])
        assert len(backend.wait_for(1500)) == sidecar.total("causal_spans_unanalysed_total")


def test_requests_past_the_limit_are_refused():
    with Sidecar("--max-request", "100KiB") as sidecar:
        data = wire(Sketch("big", 0, 1, attributes={"x": "x" * 2**20}))
        for compression in (None, grpc.Compression.Gzip):
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                sidecar.send(data, compression=compression)
        assert sidecar.post(data).status_code == 413
        assert sidecar.post(iter([data])).status_code == 413
        assert sidecar.post(gzip.compress(data), Content_Encoding="gzip").status_code == 413


def test_the_file_rotates_under_its_cap_and_keeps_the_latest(tmp_path):
    sender = Sender()
    with Sidecar("--export", f"file:{tmp_path}/out", "--hold=0", "--max-file=200KiB") as sidecar:
        assert all(sender.offer(sidecar) for _ in range(30))
        assert sidecar.stop() == 0
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out", "out.1"]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 200 * 1024
    assert '"span 1499"' in (tmp_path / "out").read_text()
    assert json.loads(run("check", tmp_path, "--format=json").stdout)["spans"] >= 50
