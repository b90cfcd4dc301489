import gc


def pytest_collection_finish():
    """Simulations make millions of objects, and Python would walk all tests' data for each few."""
    gc.freeze()
    gc.set_threshold(50_000)
