import numpy as np
import pytest

from policyloop.robot.control.monitors.memory import Memory, Setback


def lost(phases, waited=False):
    setback = Setback(rate_hz=30, episode_s=2)
    return max(setback.add(phase, waited) for phase in phases)


def test_time_is_lost_by_standing_still_and_by_going_back():
    assert lost(np.linspace(0, 1, 90)) < 0.02
    assert lost([0.4] * 60) == pytest.approx(0.5)
    assert lost([*np.linspace(0, 0.6, 36), *np.linspace(0.3, 1, 42)]) > 0.2


def test_waiting_for_a_plan_and_starting_the_next_round_lose_none():
    assert lost([0.4] * 60, waited=True) == 0
    assert lost(np.tile(np.linspace(0, 1, 60), 3)) < 0.02


@pytest.mark.parametrize(("turns", "has_phases"), [(0.5, True), (9, False)])
def test_a_task_that_goes_round_and_round_has_no_phases(turns, has_phases):
    rng, phases = np.random.default_rng(0), np.tile(np.linspace(0, 1, 50), 8)
    angles = 2 * np.pi * turns * phases + rng.normal(0, 0.2, 400)
    states = np.transpose([np.sin(angles), np.cos(angles)]).astype(np.float32)
    memory = Memory.fit(np.zeros((400, 1, 3, 32, 32), np.float32), states, phases, np.arange(400) // 50)
    assert memory.phases.any() == has_phases
