"""The spool and Kafka may forget a request only once every span of it is safe."""

import asyncio

from otel_causal.processor.receipt import Receipt
from otel_causal.server.exchange import Exchanges
from otel_causal.server.exporters.exporters import Exporters
from otel_causal.server.metrics import Metrics
from otel_causal.server.pipeline import Pipeline
from otel_causal.settings import Settings
from otel_causal.spans.pieces import NO_LIMITS
from tests.support.spans import ASK, EARLY, Sketch, wire


class Gated:
    """Takes at once all but the batch that holds this text."""

    at_once, keeps = 8, True

    def __init__(self, text):
        self.text, self.gate, self.taken = text, asyncio.Event(), 0

    async def send(self, batch):
        if self.text in batch.data:
            await self.gate.wait()
        self.taken += batch.records


def receipts_while_held_up(data, text, others):
    """How many come once the other spans have been taken, and how many in the end."""

    async def run():
        settings, metrics, receipts = Settings(max_memory=2**26), Metrics(10), []
        exporters = Exporters({"gated": (sender := Gated(text))}, settings, metrics)
        pipeline = Pipeline(settings, exporters, metrics, Exchanges("here"))
        worker = asyncio.create_task(exporters.run())
        await pipeline.admit(
            pipeline.prepare("traces", data, NO_LIMITS), Receipt(lambda: receipts.append(1))
        )
        await pipeline.flush(everything=True)
        while sender.taken < others:
            await asyncio.sleep(0.01)
        early = len(receipts)
        sender.gate.set()
        while exporters.cost:
            await asyncio.sleep(0.01)
        worker.cancel()
        return early, len(receipts)

    return asyncio.run(run())


def large(name, size=3 * 2**20):
    return Sketch(name, 0, 1, trace=name, attributes={"x": "x" * size})


def test_a_receipt_waits_for_the_spans_that_were_taken_out_of_its_request():
    heavy = Sketch("heavy", 1, 2, parent="ask", attributes={"x": "x" * 2**21})
    data = wire(ASK, EARLY, heavy) + wire(large("other", 2**21 - 2**16 - 1000))
    assert receipts_while_held_up(data, b"causal.violation", 1) == (0, 1)


def test_a_receipt_waits_for_the_last_piece_of_its_request():
    assert receipts_while_held_up(wire(large("first"), large("last")), b"last", 1) == (0, 1)
