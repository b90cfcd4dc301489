"""With --hold 0 and no spool, a sender is answered only once every exporter has its request."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.running import GrpcBackend, HttpBackend, Sidecar, Switchable, eventually
from tests.support.sending import request_of


def relaying(*backends, flags=(), **options):
    return Sidecar(*(f"--export={one.url}" for one in backends), "--hold=0", *flags, **options)


@pytest.mark.parametrize("signal", ["traces", "metrics", "logs"])
def test_the_answer_waits_for_the_slowest_backend_and_nothing_is_written(tmp_path, signal):
    gate = threading.Event()
    with (
        GrpcBackend(lambda *_: gate.wait(20) and None) as slow,
        GrpcBackend() as quick,
        relaying(slow, quick, env={"XDG_STATE_HOME": str(tmp_path)}) as sidecar,
        ThreadPoolExecutor() as pool,
    ):
        answer = pool.submit(sidecar.post, request_of(signal, "one"), signal)
        eventually(lambda: quick.holds("one", signal))
        assert not answer.done()
        gate.set()
        assert (answer.result().status_code, slow.holds("one", signal)) == (200, True)
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("status", [401, 500, 503])
def test_a_sender_retries_through_an_outage_and_its_request_arrives_once(status):
    healed, data = threading.Event(), request_of("traces", "one")
    backend = HttpBackend(lambda *_: not healed.is_set() and (status, {}))
    with backend, relaying(backend) as sidecar:
        assert [sidecar.post(data).status_code for _ in range(2)] == [503, 503]
        healed.set()
        eventually(lambda: sidecar.post(data).ok)
        assert len(backend.spans) == 1
        assert sidecar.post(data).ok  # which is no retry
        assert len(backend.spans) == 2


def test_a_request_is_delivered_even_if_its_sender_gives_up():
    with Switchable(down=True) as backend, relaying(backend) as sidecar:
        assert sidecar.post(request_of("traces", "one")).status_code == 503
        backend.down = False
        assert len(backend.wait_for(1)) == 1


def test_a_parked_span_keeps_no_other_sender_waiting():
    backend = HttpBackend(lambda data, request: b"poison" in data and (500, {}))
    with backend, relaying(backend) as sidecar:
        assert sidecar.post(request_of("traces", "poison")).status_code == 503
        assert sidecar.post(request_of("traces", "sound")).status_code == 200


def test_a_stop_during_an_outage_has_acknowledged_nothing():
    with Switchable(down=True) as backend, relaying(backend, flags=["--drain=0"]) as sidecar:
        assert sidecar.post(request_of("traces", "one")).status_code == 503
        assert sidecar.stop() == 0
        assert "None was acknowledged" in sidecar.output
