"""How whoever handed over a request learns that all of it is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable


class Receipt:
    """A request may be cut up, and each part goes to every exporter. Each takes a share of the
    receipt, and `on_safe` is called when the last share is settled. Its maker has the first."""

    __slots__ = ("_on_safe", "_shares")

    def __init__(self, on_safe: Callable[[], object] = lambda: None) -> None:
        self._on_safe, self._shares = on_safe, 1

    def share(self) -> Receipt:
        self._shares += 1
        return self

    def settle(self) -> None:
        self._shares -= 1
        if not self._shares:
            self._on_safe()


def settle_all(receipts: Iterable[Receipt]) -> None:
    for receipt in receipts:
        receipt.settle()
