"""No acknowledged span is lost, whatever happens to the process or its disk."""

import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from otel_causal.server.spool.labels import Label, label_in
from otel_causal.server.spool.store import PIPELINE, Store
from otel_causal.server.tenants import Stream
from tests.support.running import (
    GrpcBackend,
    Sidecar,
    Switchable,
    eventually,
    free_address,
    run,
)
from tests.support.sending import Sender, serving
from tests.support.spans import Sketch, span_id, wire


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
            eventually(lambda: not lanes_in(tmp_path) - {(dead.url,)})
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
            return {
                label_in(text).exporters for (text,) in db.execute("SELECT signal FROM requests")
            }
    return {"caught in the middle of a write"}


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
    label = Label(Stream("traces"), ())
    with closing(Store(small_disk, 2**30)) as store:
        ids = [store.write([(label, bytes(size))])[0] for size in [3000, 40_000] * 100]
        use_up(small_disk)
        store.delete(random.Random(1).sample(ids, 150))
        assert len(store.read(PIPELINE, 0, 2**30)) == 50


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


def test_by_default_a_kill_loses_nothing_and_other_addresses_have_their_own_spool(tmp_path):
    sender, env = Sender(), {"XDG_STATE_HOME": str(tmp_path)}
    with GrpcBackend() as backend:
        with Sidecar("--export", backend.url, "--hold=1h", env=env) as killed:
            assert sender.offer(killed)
        with serving(backend, env=env) as other:
            assert (other.stop(), backend.spans) == (0, [])
            assert "Requests from before wait in" in other.output
        with serving(backend, "--hold=0", env=env, addresses=killed.addresses) as relay:
            assert "Requests from before wait in" in relay.output
        with serving(backend, env=env, addresses=killed.addresses):
            assert {span.span_id for span in backend.wait_for(50)} == sender.acknowledged
    assert len([*tmp_path.glob("otel-causal/*/spool.sqlite3")]) == 2
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_state_folder_that_cannot_be_written_stops_start_up_only_if_it_is_needed(tmp_path):
    (tmp_path / "file").touch()
    env, export = {"XDG_STATE_HOME": str(tmp_path / "file")}, f"--export=grpc://{free_address()}"
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    done = run("serve", *listeners, export, env=env)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "--spool " in line, "--no-spool" in line) == (2, True, True)
    for flags in ([], [export, "--no-spool"], [export, "--hold=0"]):
        with Sidecar(*flags, env=env) as sidecar:
            assert sidecar.get("/readyz").status_code == 200


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_what_was_meant_for_one_backend_goes_to_no_other_until_it_is_reassigned(tmp_path, ending):
    """A kill leaves the request as it came, and a stop leaves it in that exporter's backlog."""
    sender, spool = Sender(), ("--spool", tmp_path, "--drain=0")
    with Switchable(down=True) as old, Switchable() as kept, Switchable() as new:
        with serving(old, "--export", kept.url, "--hold=1h", *spool) as sidecar:
            sender.offer(sidecar)
            assert ending == "kill" or sidecar.stop() == 0
        with serving(new, "--export", kept.url, "--spool", tmp_path) as sidecar:
            kept.wait_for_all(sender.acknowledged)
            assert sidecar.total("causal_spool_stranded_bytes", exporter=old.url) > 20_000
            assert f"--reassign '{old.url}=EXPORTER'" in sidecar.output
            assert (sidecar.stop(), new.spans) == (0, [])
        with serving(new, "--spool", tmp_path, f"--reassign={old.url}={new.url}") as sidecar:
            assert (sidecar.stop(), len(new.spans)) == (0, 50)
    assert rows_in(tmp_path) == 0


@pytest.mark.parametrize("what", ["", "spool.sqlite3"])
def test_a_deleted_spool_is_made_again_with_all_that_it_held(tmp_path, what):
    sender, folder = Sender(), tmp_path / "spool"
    flags = "--spool", folder, "--max-memory=1MiB"
    with Switchable(down=True) as backend:
        with serving(backend, *flags) as sidecar:
            assert all(sender.offer(sidecar) for _ in range(100))  # more than memory holds
            (Path.unlink if what else shutil.rmtree)(folder / what)
            assert sender.offer(sidecar)
            assert "in use by another process" in refusal(folder)
        backend.down = False
        with serving(backend, *flags):
            backend.wait_for_all(sender.acknowledged)


def test_a_spool_that_cannot_be_made_again_fails_the_probe_until_it_can(tmp_path):
    sender, folder = Sender(), tmp_path / "spool"
    with Switchable() as backend, serving(backend, "--spool", folder) as sidecar:
        sidecar.process.send_signal(signal.SIGSTOP)
        shutil.rmtree(folder)
        folder.touch()
        sidecar.process.send_signal(signal.SIGCONT)
        assert (sender.offer(sidecar), sidecar.get("/readyz").status_code) == (False, 503)
        folder.unlink()
        eventually(lambda: sidecar.get("/readyz").status_code == 200)
        assert sender.offer(sidecar)
