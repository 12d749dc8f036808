import tempfile

import pytest


@pytest.fixture(scope="session", autouse=True)
def isolated_cache():
    """Designs of A are cached for the user; tests must neither read nor fill that cache."""
    with tempfile.TemporaryDirectory(prefix="qnet-cache-") as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv("QNET_CACHE", path)
        yield


@pytest.fixture(autouse=True)
def doctest_directory(request):
    """A docstring example writes its results to a temporary working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
