"""These use fixed ports and multicast, so they run only where loopback is the only network.

`tests/hw/test_lab_arms.py` runs them in such a namespace, and so does `make lab`.
"""

import os
import socket

import pytest

from tests.lab import rigs

if [name for _, name in socket.if_nameindex()] != ["lo"] or "POLICYLOOP_LAB" not in os.environ:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The claims on arms are kept there, and other namespaces have the same addresses."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def rig(request):
    with getattr(rigs, request.param)() as stand_in:
        yield stand_in
