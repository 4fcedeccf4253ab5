import sys
from pathlib import Path

import pytest

from policyloop import released


@pytest.fixture(autouse=True)
def no_user_modules(monkeypatch):
    """Once a test has named tests/toys.py as a `_target_`, tests/robot counts as a user's own `robot`."""
    tests = str(Path(__file__).resolve().parents[1])
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder != tests])
    monkeypatch.setattr(released, "_user_folders", {})
