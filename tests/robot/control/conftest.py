import time

import pytest


@pytest.fixture
def no_waiting(monkeypatch):
    """The wall clock's ticks follow one another at once."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
