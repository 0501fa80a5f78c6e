import pytest


@pytest.fixture
def fallback(monkeypatch):
    """Graphs that are watched from now on are recorded as if the self-test had failed."""
    from culpable_adapters.langgraph import survey
    from culpable_adapters.langgraph.internals import unsupported

    monkeypatch.setattr(survey, "_obstacle_in_release", lambda: unsupported("it is a test"))
