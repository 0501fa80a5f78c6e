import pytest


@pytest.fixture(autouse=True)
def _no_detector_raises(caplog):
    """A detector that raises finds nothing, so a test on a healthy run would otherwise pass."""
    yield
    messages = [record.getMessage() for record in caplog.get_records("call")]
    assert [message for message in messages if "the detector " in message] == []
