import pytest


@pytest.fixture(autouse=True, scope="session")
def _state_folder(tmp_path_factory):
    """Default spools must not land in the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
