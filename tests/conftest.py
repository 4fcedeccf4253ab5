import os
import signal
from pathlib import Path

import pytest

SLOW = """
compatibility/test_released_names.py compatibility/test_stored_choices.py compatibility/test_stored_files.py
faults hw/servos/test_arm.py hw/test_operating.py hw/test_trossen.py manual/test_pages.py
policies/test_flow_methods.py policies/test_monitors.py policies/test_own_and_replayed.py
policies/test_training.py robot/cli/test_cluster.py robot/cli/test_episodes.py robot/cli/test_sweep.py
robot/console robot/data/test_crashes.py robot/data/test_recorder.py robot/evaluation/report/test_page.py
robot/evaluation/test_api.py robot/transport/test_outages.py safety sim/test_studies.py test_installation.py
"""
"""The files and folders that are slow as a whole. A single slow test elsewhere carries the mark itself."""

# A path that is missing can pass for a Hub id. Tests of the Hub bring a stand-in of their own.
os.environ["HF_HUB_OFFLINE"] = "1"

# A shell starts a background job with SIGINT ignored. Commands would inherit that, and survive Ctrl-C.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
# `nohup` does the same with SIGHUP. A handler keeps the tests alive, and is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(Path(__file__).parent / slow) for slow in SLOW.split()):
        item.add_marker(pytest.mark.slow)
