"""Branches that leave an episode with one slightly wrong command."""

from collections.abc import Callable, Sequence

import numpy as np

from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.evaluation.studies.growth import FLOOR_M
from policyloop.robot.evaluation.studies.rewind import Rewinder
from policyloop.robot.kinematics import Arm
from policyloop.robot.spec import Array
from policyloop.robot.step import Step


class Probe:
    """Takes over `loop`, whose backend is `rewinder`. The errors move the end effectors of `arms`."""

    def __init__(self, loop: ControlLoop, rewinder: Rewinder, arms: Sequence[Arm]) -> None:
        self._loop, self._rewinder, self._arms = loop, rewinder, arms
        self._seed, self._shift = 0, np.zeros(3)
        self._steps: list[Step] = []
        loop.robot.safety.inject_error = lambda command: command + self._error(command)

    def roll_out(self, seed: int) -> EpisodeResult:
        """Roll out the episode that later branches leave."""
        self._rewinder.branch, self._seed, self._steps = None, seed, []
        return Episode(self._loop, seed, self._steps.append).run()

    def open_loop(self, ticks: range, shifts: Array) -> Array:
        """(shift, tick) distances in metres, when the episode's own actions follow the error."""
        reference = self._branch(self._replay, ticks, np.zeros(3))
        return self._distances(self._replay, ticks, shifts, reference)

    def closed_loop(self, ticks: range, shifts: Array) -> Array | None:
        """Likewise when the policy replans. None if it does not repeat itself even without an error."""
        reference = self._branch(self._replan, ticks, np.zeros(3))
        original = [self._rewinder.moments[tick + 1].landmarks for tick in ticks]
        if np.linalg.norm(reference - original, axis=1).max() > FLOOR_M:
            return None
        return self._distances(self._replan, ticks, shifts, reference)

    def _distances(self, run: Callable[[int], None], ticks: range, shifts: Array, reference: Array) -> Array:
        branches = np.array([self._branch(run, ticks, shift) for shift in shifts])
        return np.asarray(np.linalg.norm(branches - reference, axis=2))

    def _branch(self, run: Callable[[int], None], ticks: range, shift: Array) -> Array:
        self._rewinder.branch, self._shift = ticks, shift
        run(ticks.stop)
        return np.array(self._rewinder.trace)

    def _replan(self, _end: int) -> None:
        """The same seed gives the policy the same noise, and each reply the same latency."""
        Episode(self._loop, self._seed).run()

    def _replay(self, end: int) -> None:
        """Actions are reoriginal in the policy's own space, so that a delta does not undo the error."""
        robot, space = self._loop.robot, self._loop.controller.action_space
        space.restart()
        robot.prepare(self._seed, True, lambda: False)
        for step in self._steps[:end]:
            space.view(robot.observe())
            command = None if step.stalled else space.to_command(step.requested, robot.safety.held)
            robot.act(robot.safety.stall() if command is None else robot.safety.limit(command))

    def _error(self, command: Array) -> Array:
        error, branch = np.zeros_like(command), self._rewinder.branch
        if branch is not None and self._rewinder.tick == branch.start and self._shift.any():
            for arm in self._arms:
                joints = command[arm.columns]
                pose = arm.pose(joints)
                goal = pose._replace(position=pose.position + self._shift)
                error[arm.columns] = arm.solve(goal, joints) - joints
        return error
