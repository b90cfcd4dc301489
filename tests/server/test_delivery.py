"""No acknowledged span is lost, whatever happens to the backend, the process or the disk."""

import gzip
import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_causal.server.spool.store import Store
from tests.support.running import (
    GrpcBackend,
    HttpBackend,
    Sidecar,
    Switchable,
    eventually,
    free_address,
    run,
)
from tests.support.spans import Sketch, span_id, wire

Code = grpc.StatusCode


class Sender:
    """Offers fresh spans, and knows which were acknowledged."""

    def __init__(self):
        self.acknowledged, self.refusal, self._count = set(), None, 0

    def request(self, size=50):
        names = [f"span {self._count + n}" for n in range(size)]
        self._count += size
        padding = {"padding": "x" * 400}
        return wire(*(Sketch(n, 0, 1, trace=n, attributes=padding) for n in names)), names

    def offer(self, sidecar):
        data, names = self.request()
        try:
            sidecar.send(data)
        except grpc.RpcError as refusal:
            self.refusal = refusal
            return False
        self.acknowledged.update(map(span_id, names))
        return True

    def fill(self, sidecar):
        assert not all(self.offer(sidecar) for _ in range(2000))
        assert self.refusal.code() == Code.UNAVAILABLE


def serving(backend, *flags, **options):
    return Sidecar("--export", backend.url, "--hold", "200ms", *flags, **options)


def test_a_full_budget_pushes_back_with_a_delay_and_loses_nothing():
    sender = Sender()
    with Switchable(down=True) as backend, serving(backend, "--max-memory", "1MiB") as sidecar:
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
        with serving(dead, "--export", live.url) as sidecar:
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


@pytest.mark.parametrize("seed", range(2))
def test_kills_at_random_moments_with_a_backend_that_flaps(tmp_path, seed):
    draw, sender = random.Random(seed), Sender()
    with Switchable() as backend:
        for _ in range(6):
            with serving(backend, "--spool", tmp_path, "--max-memory", "2MiB") as sidecar:
                threading.Timer(draw.uniform(0, 0.9), sidecar.process.kill).start()
                for _ in range(100):
                    backend.down = draw.random() < 0.5
                    if not sender.offer(sidecar):
                        break
                    time.sleep(0.01)
        backend.down = False
        with serving(backend, "--spool", tmp_path) as sidecar:
            backend.wait_for_all(sender.acknowledged)
            assert sidecar.stop() == 0
    assert rows_in(tmp_path) == 0


def rows_in(folder):
    with closing(sqlite3.connect(folder / "spool.sqlite3")) as db:
        return db.execute("SELECT count(*) FROM requests").fetchone()[0]


@pytest.mark.parametrize("full", ["budget", "disk"])
def test_a_full_spool_refuses_then_recovers(tmp_path, full):
    sender = Sender()
    flags = (
        "--spool",
        tmp_path,
        "--max-memory",
        "1MiB",
        "--max-spool",
        "4MiB" if full == "budget" else "1GiB",
    )
    with Switchable(down=True) as backend, serving(backend, *flags) as sidecar:
        if full == "disk":
            resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (4 * 2**20,) * 2)
        sender.fill(sidecar)
        assert sidecar.total("causal_spool_bytes") > 3 * 2**20  # well past what memory holds
        assert sidecar.total("causal_spans_refused_total", reason="spool") == 50
        backend.down = False
        eventually(lambda: sender.offer(sidecar))
        backend.wait_for_all(sender.acknowledged)
        assert len(backend.spans) == len(sender.acknowledged)
        eventually(lambda: sidecar.total("causal_spool_bytes") < 2**17)


def test_a_request_stays_until_every_exporter_has_it(tmp_path):
    sender = Sender()
    with Switchable(down=True) as dead, Switchable() as live:
        with serving(dead, "--export", live.url, "--spool", tmp_path, "--drain=1s") as sidecar:
            sender.offer(sidecar)
            live.wait_for_all(sender.acknowledged)
            assert sidecar.stop() == 0
        assert rows_in(tmp_path) == 1


def test_with_a_spool_a_dead_exporter_does_not_starve_a_live_one(tmp_path):
    """Nor does the live one get anything twice after a kill."""
    sender, flags = Sender(), ("--spool", tmp_path, "--max-memory=1MiB")
    with Switchable(down=True) as dead, Switchable() as live:
        with serving(dead, "--export", live.url, *flags) as sidecar:
            assert all(sender.offer(sidecar) for _ in range(200))  # five budgets
            live.wait_for_all(sender.acknowledged)
            eventually(lambda: not lanes_in(tmp_path) - {f"traces {dead.url}"})
        dead.down = False
        with serving(dead, "--export", live.url, *flags) as sidecar:
            assert sidecar.stop() == 0  # which drains the disk too
        assert len(dead.spans) == len(live.spans) == len(sender.acknowledged)
    assert rows_in(tmp_path) == 0


def lanes_in(folder):
    """Read from a copy, since the sidecar keeps its file locked."""
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copy(folder / "spool.sqlite3", copy.name)
        with closing(sqlite3.connect(copy.name)) as db, suppress(sqlite3.Error):
            return {lane for (lane,) in db.execute("SELECT signal FROM requests")}
    return {"caught in the middle of a write"}


def test_what_waited_for_an_exporter_that_is_gone_goes_to_those_that_remain(tmp_path):
    sender = Sender()
    with Switchable(down=True) as old, serving(old, "--spool", tmp_path, "--drain=0") as sidecar:
        sender.offer(sidecar)
        assert sidecar.stop() == 0
    assert lanes_in(tmp_path) == {f"traces {old.url}"}
    with Switchable() as new, serving(new, "--spool", tmp_path):
        new.wait_for_all(sender.acknowledged)


def test_a_spool_is_marked_as_format_2_only_once_it_needs_to_be(tmp_path):
    versions = []
    for down in (False, True):
        with (
            Switchable(down) as backend,
            serving(backend, "--spool", tmp_path, "--drain=1s") as sidecar,
        ):
            Sender().offer(sidecar)
            sidecar.stop()
        with closing(sqlite3.connect(tmp_path / "spool.sqlite3")) as db:
            versions += db.execute("PRAGMA user_version").fetchone()
    assert versions == [1, 2]


def test_a_spooled_request_is_sent_whatever_the_limits_are_now(tmp_path):
    write_version_1(tmp_path, ("traces", Sender().request()[0]))
    with GrpcBackend() as backend, serving(backend, "--spool", tmp_path, "--max-records=5"):
        assert len(backend.wait_for(50)) == 50


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", tmp_path]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def use_up(disk):
    with suppress(OSError), (disk / "other").open("ab", buffering=0) as other:
        while other.write(bytes(512)):
            pass


def test_on_a_full_disk_any_requests_can_be_deleted_while_others_stay(small_disk):
    with closing(Store(small_disk, 2**30)) as store:
        ids = [store.write([("traces", bytes(size))])[0] for size in [3000, 40_000] * 100]
        use_up(small_disk)
        store.delete(random.Random(1).sample(ids, 150))
        assert len(store.read(0, 2**30, ["traces"], inside=True)) == 50


@pytest.mark.parametrize("filled_by", ["this release", "a release that kept no room"])
def test_a_disk_with_no_byte_free_is_freed_once_the_backend_is_back(small_disk, filled_by):
    sender = Sender()
    if filled_by != "this release":
        data, names = sender.request(6000)
        write_version_1(small_disk, ("traces", data))
        sender.acknowledged.update(map(span_id, names))
        use_up(small_disk)
    with Switchable(down=True) as backend, serving(backend, "--spool", small_disk) as sidecar:
        sender.fill(sidecar)
        use_up(small_disk)
        backend.down = False
        eventually(lambda: sender.offer(sidecar))
        backend.wait_for_all(sender.acknowledged)
        eventually(lambda: sidecar.total("causal_spool_bytes") < 2**17)


def refusal(folder):
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    done = run("serve", *listeners, "--spool", folder)
    assert done.returncode == 2
    return done.stderr


def test_a_second_process_is_refused(tmp_path):
    with Sidecar("--spool", tmp_path):
        assert "in use by another process" in refusal(tmp_path)


def write_version_1(folder, *requests):
    """As that format was released. Never change this: add a function for the next one."""
    with closing(sqlite3.connect(folder / "spool.sqlite3")) as db, db:
        db.execute(
            "CREATE TABLE requests"
            " (id INTEGER PRIMARY KEY AUTOINCREMENT, signal TEXT NOT NULL, data BLOB NOT NULL)"
        )
        db.execute("PRAGMA user_version = 1")
        db.executemany("INSERT INTO requests (signal, data) VALUES (?, ?)", requests)


def test_format_1_opens_whole_and_a_damaged_request_is_kept(tmp_path):
    logs = b"\n\x06\x12\x04\x12\x02\x10\x09"
    good = wire(Sketch("kept", 0, 1))
    write_version_1(tmp_path, ("traces", b"\n\xffbroken"), ("traces", good), ("logs", logs))
    with GrpcBackend() as backend, serving(backend, "--spool", tmp_path):
        assert [span.name for span in backend.wait_for(1)] == ["kept"]
        assert eventually(lambda: backend.received["logs"]) == [logs]
    assert [file.read_bytes() for file in tmp_path.glob("damaged-*")] == [b"\n\xffbroken"]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "spool.sqlite3")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "spool.sqlite3").read_bytes()
    assert "has format 99" in refusal(tmp_path)
    assert (tmp_path / "spool.sqlite3").read_bytes() == before


def test_what_a_damaged_spool_still_yields_is_delivered(tmp_path):
    sender, file = Sender(), tmp_path / "spool.sqlite3"
    write_version_1(tmp_path, *(("traces", sender.request()[0]) for _ in range(20)))
    with file.open("r+b") as spool:
        spool.seek(file.stat().st_size // 2 // 4096 * 4096)
        spool.write(b"\xff" * 8192)
    with GrpcBackend() as backend, serving(backend, "--spool", tmp_path) as sidecar:
        assert len(backend.wait_for(800)) < 1000
        assert sidecar.total("causal_spool_damaged_files") >= 1


def test_a_deleted_spool_acknowledges_nothing(tmp_path):
    with Sidecar("--spool", tmp_path) as sidecar:
        (tmp_path / "spool.sqlite3").unlink()
        assert not Sender().offer(sidecar)
        assert "has been deleted" in sidecar.output


@pytest.mark.parametrize("damage", [lambda d: b"junk" + d[4:], lambda d: d[: len(d) // 2]])
def test_a_damaged_spool_is_set_aside(tmp_path, damage):
    sender, file = Sender(), tmp_path / "spool.sqlite3"
    write_version_1(tmp_path, *(("traces", sender.request()[0]) for _ in range(5)))
    file.write_bytes(damaged := damage(file.read_bytes()))
    with Switchable() as backend, serving(backend, "--spool", tmp_path) as sidecar:
        assert sender.offer(sidecar)
        backend.wait_for_all(sender.acknowledged)
        assert "The spool is damaged" in sidecar.output
    assert [aside.read_bytes() for aside in tmp_path.glob("damaged-*.sqlite3")] == [damaged]
