"""Protobuf as any encoder may write it: fields in any order, given twice, unknown or padded."""

import struct

from otel_causal.clocks.stamp import Stamp
from tests.support.spans import START

VARINT, FIXED64, DELIMITED, GROUP, END_GROUP, FIXED32 = range(6)
# With how often each is taken, at most.
LIBERTIES = {"padding": 0.05, "twice": 0.4, "unknown": 0.3, "any order": 1, "bad ids": 0.1}
LIBERTIES |= {"half a pair": 0.1, "overridden key": 0.5}


class Encoder:
    """`oddness` is the chance of each liberty that the format allows. At 0 it writes as usual."""

    def __init__(self, draw, oddness):
        self.draw, self.oddness = draw, oddness
        # Often only one, or a scanner that missed it would be saved by noticing another.
        self.liberties = draw.sample(list(LIBERTIES), draw.choice([1, 1, 2, len(LIBERTIES)]))

    def takes(self, liberty):
        return liberty in self.liberties and self.draw.random() < self.oddness * LIBERTIES[liberty]

    def varint(self, value, longest=10):
        value, digits = value % 2**64, []
        while value or not digits:
            digits.append(value & 0x7F)
            value >>= 7
        if len(digits) < longest and self.takes("padding"):
            digits.append(0)
        return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])

    def field(self, number, kind, value):
        tag = self.varint(number << 3 | kind, longest=5)
        if kind == VARINT:
            return tag + self.varint(value)
        if kind == DELIMITED:
            return tag + self.varint(len(value), longest=5) + value
        if kind == GROUP:
            return tag + value + self.varint(number << 3 | END_GROUP, longest=5)
        return tag + struct.pack("<Q" if kind == FIXED64 else "<I", value)

    def message(self, *makers):
        """Each maker draws a field's bytes, so one that is called twice gives two values."""
        fields = [make() for make in makers for _ in range(1 + self.takes("twice"))]
        while self.takes("unknown"):
            fields.insert(self.draw.randint(0, len(fields)), self._unknown())
        if self.takes("any order"):
            self.draw.shuffle(fields)
        return b"".join(fields)

    def _unknown(self):
        """A number that OTLP does not use, or one that it uses for another wire type."""
        draw = self.draw
        lookalike = b"\x0a\x10" + draw.randbytes(16) + b"\x22\x08" + draw.randbytes(8)
        values = {
            VARINT: draw.getrandbits(draw.choice([3, 64])),
            FIXED64: draw.getrandbits(64),
            FIXED32: draw.getrandbits(32),
            DELIMITED: lookalike * draw.randrange(6),
            GROUP: lookalike,
        }
        kind = draw.choice(list(values))
        numbers = [17, 48, 1000] + [1, 2, 4, 7, 9, 15] * (kind == FIXED32)
        return self.field(draw.choice(numbers), kind, values[kind])


class Requests(Encoder):
    """Spans with any mix of the optional fields, and of the attributes that the rules read."""

    def request(self, spans):
        groups = (self._group(spans // 2) for _ in range(2))
        return b"".join(self.field(1, DELIMITED, group) for group in groups)

    def _group(self, spans):
        host = self._pair("host.name", lambda: self._string(self.draw.choice("abc")))
        resource = self._nested(1, lambda: self.field(1, DELIMITED, host))
        scope = self._nested(2, *[lambda: self.field(2, DELIMITED, self._span())] * spans)
        return self.message(resource, scope)

    def _nested(self, number, *makers):
        return lambda: self.field(number, DELIMITED, self.message(*makers))

    def _bytes(self, number, *sizes):
        return lambda: self.field(number, DELIMITED, self.draw.randbytes(self.draw.choice(sizes)))

    def _one_of(self, number, kind, *values):
        return lambda: self.field(number, kind, self.draw.choice(values))

    def _span(self):
        draw, rarely = self.draw, [0, 5] * self.takes("bad ids")
        times = START + draw.randrange(10**9), START // 10**6 * 10**6, 0, 7, 2**64 - 1
        states = f"causal={self._stamp()}", f"a=b, causal={self._stamp()},c=d", "notcausal=1", ""
        status = self._one_of(2, DELIMITED, b"no"), self._one_of(3, VARINT, 0, 1, 2)
        optional = [
            self._one_of(3, DELIMITED, *(state.encode() for state in states)),
            self._bytes(4, 8, 8, 0, *rarely),
            self._one_of(5, DELIMITED, b"GET", b"GET /orders/1", b"GET /orders/2", b"n" * 300),
            self._one_of(6, VARINT, 0, 1, 2, 3, 3, 3, 4, 5, 9, -1, 2**32 + 2),
            self._one_of(7, FIXED64, *times),
            self._one_of(8, FIXED64, *times),
            *[lambda: self.field(9, DELIMITED, self._attribute())] * draw.choice([3, 8, 40]),
            self._one_of(10, VARINT, 1, 300),
            self._nested(11, self._one_of(1, FIXED64, START), self._one_of(2, DELIMITED, b"retry")),
            *[self._nested(13, self._bytes(1, 16, 16, *rarely), self._bytes(2, 8, 8, 0))] * 2,
            lambda: self._nested(15, *draw.sample(status, draw.randint(0, 2)))(),
            self._one_of(16, FIXED32, 1, 0x101, 0x301),
        ]
        share = draw.choice([0.2, 0.6, 1])
        chosen = [make for make in optional if draw.random() < share]
        return self.message(self._bytes(1, 16, 16, *rarely), self._bytes(2, 8, 8, *rarely), *chosen)

    def _attribute(self):
        draw, string, integer = self.draw, self._string, self._integer
        items = [self._nested(1, lambda: string(self._stamp()))] * draw.randrange(3)
        values = {
            "http.response.status_code": lambda: integer(draw.choice([200, 202, 503])),
            "http.response.status_kode": lambda: integer(503),
            "error": lambda: self.field(2, VARINT, draw.randrange(2)),
            "messaging.operation": lambda: string(draw.choice(["receive", "process"])),
            "causal.clock": lambda: string(draw.choice(["own", "other", ""])),
            "causal.hlc.start": lambda: draw.choice([string(f"{START:016x}"), integer(6)]),
            "causal.shift_ns": lambda: draw.choice([integer(-(10**6)), string("7"), string("x")]),
            "causal.received_at": lambda: integer(draw.choice([START, 5])),
            "causal.received": draw.choice(
                [self._nested(5, *items), lambda: string(self._stamp())]
            ),
        }
        others = {"url.full": lambda: string("u" * draw.choice([5, 110, 20_000])), "": bytes}
        return self._pair(*draw.choice(list((values if draw.random() < 0.3 else others).items())))

    def _pair(self, key, value):
        makers = [self._one_of(1, DELIMITED, key.encode()), self._nested(2, value)]
        overridden = self._pair("url.full", bytes) if self.takes("overridden key") else b""
        return overridden + self.message(
            *(make for make in makers if not self.takes("half a pair"))
        )

    def _string(self, text):
        return self.field(1, DELIMITED, text.encode())

    def _integer(self, value):
        return self.field(3, VARINT, value)

    def _stamp(self):
        draw = self.draw
        text = str(
            Stamp(START, START + draw.randrange(99), draw.getrandbits(64), draw.choice("ab"))
        )
        at = draw.randrange(4 * len(text))  # one in four is damaged
        return text[:at] + draw.choice("gF-_/") * (at < len(text)) + text[at + 1 :]
