"""Protobuf as any encoder may write it: fields in any order, given twice, unknown or padded."""

import struct

VARINT, FIXED64, DELIMITED, GROUP, END_GROUP, FIXED32 = range(6)


class Encoder:
    """`oddness` is the chance of each liberty that the format allows. At 0 it writes as usual."""

    def __init__(self, draw, oddness):
        self.draw, self.oddness = draw, oddness

    def is_odd(self, share=1.0):
        return self.draw.random() < self.oddness * share

    def varint(self, value, longest=10):
        value, digits = value % 2**64, []
        while value or not digits:
            digits.append(value & 0x7F)
            value >>= 7
        if len(digits) < longest and self.is_odd(0.05):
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
        fields = [make() for make in makers for _ in range(1 + self.is_odd(0.2))]
        while self.is_odd(0.3):
            fields.insert(self.draw.randint(0, len(fields)), self._unknown())
        if self.is_odd():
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
