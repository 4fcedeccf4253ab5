import numpy as np
import pytest

from policyloop import ConfigError
from policyloop.robot.control.loop import Episode
from policyloop.robot.control.monitors import Finding, Monitor, Verdict
from policyloop.sim.backend import SimBackend
from policyloop.sim.takeover import ExpertTakeover
from policyloop.sim.tasks.pick_place import PickPlace
from tests.fakes import Planned, creeping, make_loop


class AlarmAtThree(Monitor):
    def check(self, scene):
        return Finding(Verdict.REPLAN if scene.tick == 3 else Verdict.CONTINUE)


def play_idle_policy(monitor=None, **options):
    backend, steps = SimBackend(PickPlace(), cameras=()), []
    idle = Planned(lambda request: np.tile(request.state, (16, 1)), robot=backend.spec)
    teleoperator = ExpertTakeover(PickPlace(), **options)
    loop = make_loop(idle, backend=backend, max_ticks=150, teleoperator=teleoperator, monitor=monitor)
    return Episode(loop, 0, steps.append).run(), [step.tick for step in steps if step.intervention]


def test_the_expert_finishes_for_a_stalled_policy_and_the_success_is_not_the_policys():
    result, teleoperated = play_idle_policy(stall_s=0.5)
    assert teleoperated == list(range(16, result.ticks))
    assert result.success and not result.unaided_success


def test_the_expert_steps_in_after_an_alarm_and_hands_back():
    result, teleoperated = play_idle_policy(AlarmAtThree(), stall_s=None, keep_ticks=5)
    assert teleoperated == [4, 5, 6, 7, 8] and not result.success


def test_the_expert_answers_a_call_for_the_operator_but_no_plain_stop():
    class Stops(Monitor):
        def __init__(self, calls):
            self._finding = Finding(Verdict.STOP, calls_operator=calls)

        def check(self, scene):
            return self._finding if scene.tick == 3 else Finding()

    result, teleoperated = play_idle_policy(Stops(calls=True), stall_s=None, on_alarm=False)
    assert result.success and teleoperated == list(range(4, result.ticks))
    result, teleoperated = play_idle_policy(Stops(calls=False), stall_s=None)
    assert (result.stop_reason, teleoperated) == ("monitor", [])


def test_the_expert_refuses_another_robot():
    with pytest.raises(ConfigError, match="needs a SimBackend"):
        make_loop(creeping(), teleoperator=ExpertTakeover(PickPlace()))
