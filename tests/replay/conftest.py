import pytest


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")
