"""The mock arm's figures, against loops whose timing is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.performance.peers import arm as arm_module
from benchmarks.performance.peers.workload import CUES, RATE_HZ, Workload


def play(monkeypatch, delay, stall=None):
    """Each command comes from the observation of `delay` ticks before. Every tenth tick may stall."""
    arm = arm_module.MockArm(Workload(1, 16, 16), seed=0, changes=3)
    plans = []
    for tick in range(200):
        monkeypatch.setattr(arm_module, "time", SimpleNamespace(monotonic=lambda tick=tick: tick / RATE_HZ))
        scene = arm.observe()
        plans.append(arm.workload.plan(np.array([tick]), scene.images["camera0"])[0])
        if tick >= delay and (stall is None or tick % 10 != 5):
            arm.command(plans[tick - delay])
        elif stall == "repeat":
            arm.command(scene.state)
    return arm


def test_a_reaction_is_the_delay_and_the_wait_for_a_tick(monkeypatch):
    arm = play(monkeypatch, delay=4)
    ticks = RATE_HZ * np.array(arm.reactions_s())
    assert arm.finished.is_set() and len(ticks) == 3 * CUES
    assert 4 <= ticks.min() < 4.2 and 4.8 < ticks.max() <= 5
    assert arm.ticks() == (0, 195)


@pytest.mark.parametrize("stall", ["repeat", "skip"])
def test_a_repeated_command_and_a_missing_one_both_stall(monkeypatch, stall):
    assert play(monkeypatch, delay=4, stall=stall).ticks() == (20, 195)


def test_an_unanswered_change_is_an_error(monkeypatch):
    with pytest.raises(RuntimeError, match="unanswered"):
        play(monkeypatch, delay=190).reactions_s()
