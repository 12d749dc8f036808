import pytest


@pytest.fixture(autouse=True)
def design_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
