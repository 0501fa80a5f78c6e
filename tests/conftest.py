import logging
import os

import pytest
from hypothesis import settings

from culpable._runtime.logs import report_losses

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in ("STRICT", "JUDGE", "RECORD", "DISABLED", "REPLAYABLE"):
        if f"CULPABLE_{name}" in os.environ:
            monkeypatch.delenv(f"CULPABLE_{name}")


@pytest.fixture(autouse=True)
def _no_losses_left_from_earlier_tests():
    report_losses()  # Or a flush in this test would log them among its own.


@pytest.fixture
def events(caplog):
    """The log records of one event so far: `events("verdict")`."""
    caplog.set_level(logging.INFO, logger="culpable")
    return lambda name: [
        r for r in caplog.records if r.getMessage().startswith(f"culpable.{name} ")
    ]
