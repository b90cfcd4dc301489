import numpy as np
import pytest

from otel_causal.spans.kernels import factorize, places_in, ranks


@pytest.fixture(params=[(0, 1), (5, 3), (3000, 40), (3000, 10**6)])
def keys(request):
    """Small numbers, and ones that differ only in their highest bits."""
    count, kinds = request.param
    found = np.random.default_rng(1).integers(kinds, size=count)
    return np.concatenate([found, found << 44, -found])


def test_factorize_numbers_keys_as_they_first_appear(keys):
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys.tolist()))}
    firsts, found = factorize(keys)
    assert keys[firsts].tolist() == list(numbers)
    assert found.tolist() == [numbers[key] for key in keys.tolist()]


def test_places_in_finds_the_first_of_equal_keys(keys):
    known, queries = keys[::2], keys[1::2]
    places = {key: place for place, key in reversed(list(enumerate(known.tolist())))}
    assert places_in(known, queries).tolist() == [places.get(q, -1) for q in queries.tolist()]


def test_ranks_count_earlier_rows_of_the_same_group(keys):
    for groups in (keys, keys[: len(keys) // 3]):
        wanted = [(groups[:row] == group).sum() for row, group in enumerate(groups)]
        assert ranks(groups).tolist() == wanted
