import pytest


@pytest.fixture(autouse=True)
def no_pause_before_a_retry(monkeypatch):
    monkeypatch.setattr("streamrl.sweep.queue.PAUSE_SECONDS", 0)
