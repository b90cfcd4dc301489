"""What the time service has told the kernel of this clock's error."""

from __future__ import annotations

import ctypes
import sys

from otel_causal.basics import US


class _Timex(ctypes.Structure):
    """The head of `struct timex`, and room for the rest. With no modes, nothing is set."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),  # in microseconds
        ("rest", ctypes.c_byte * 256),
    )


def max_error() -> int | None:
    """In ns. None where the system does not say, or does not allow the call."""
    timex = _Timex()
    if sys.platform != "linux" or ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) < 0:
        return None
    return int(timex.maxerror) * US
