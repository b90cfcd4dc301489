import numpy as np
import pytest

from otel_causal.processor.shelf import Shelf

RECORD = np.dtype([("key", "u8"), ("serial", "i8")])


@pytest.mark.parametrize("seed", range(5))
def test_a_shelf_finds_what_a_list_would_as_it_grows_and_forgets(seed):
    draw, shelf, kept, serial = np.random.default_rng(seed), Shelf(RECORD), set(), 0
    for _ in range(150):
        records = np.zeros(draw.choice([1, 9, 300]), RECORD)
        records["key"] = draw.integers(5000, size=len(records))
        records["serial"] = np.arange(serial, serial := serial + len(records))
        shelf.add(records["key"], records, serial - len(records), serial)
        kept |= set(records.tolist())
        gone = [row for part in shelf.forget(serial - 9000) for row in part.tolist()]
        assert all(age < serial - 9000 for _, age in gone)
        kept -= set(gone)
        assert shelf.count == len(kept) <= 10_000

        low = draw.integers(5000, size=4).astype(np.uint64)
        found = shelf.find(low, low + np.uint64(2))
        assert sorted(zip(found.queries.tolist(), found.records.tolist(), strict=True)) == sorted(
            (query, row)
            for query, key in enumerate(low.tolist())
            for row in kept
            if key <= row[0] <= key + 2
        )
    assert len(shelf.parts) < 50
