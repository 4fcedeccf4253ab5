"""A robot and its controller, checked against each other before anything moves."""

from pathlib import Path
from typing import Any, Self

from policyloop.robot.backend import Backend
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.controller import Controller
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.operator import Operator
from policyloop.robot.control.preflight import require_fresh, survey
from policyloop.robot.control.robot_controller import RobotController
from policyloop.robot.control.safety import SafetySettings, make_safety
from policyloop.robot.control.stop import StopInput
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.errors import ConfigError, for_caller
from policyloop.robot.link import PolicyLink
from policyloop.robot.policy import Policy
from policyloop.robot.spec import require_positive
from policyloop.robot.subscriber import Subscribers, as_subscribers
from policyloop.robot.transport.process import PolicyProcess


def take_robot(
    backend: Backend,
    *,
    clock: str | TimeSource | None = None,
    motion: MotionSettings | None = None,
    safety: SafetySettings | None = None,
    workspace: Workspace | None = None,
    stop: StopInput | Path | str | None = None,
) -> RobotController:
    """Put a safety stage before `backend`, and refuse an arm that is not fit to move. Nothing moves yet."""
    motion = motion or MotionSettings()
    stage = make_safety(backend.spec, backend.simulated, clock, motion, safety, workspace, stop)
    robot = RobotController(backend, stage, motion)
    if not backend.simulated:
        require_fresh(survey(backend, source=stage.clock.source), stage.clock.rate_hz, stage.settings)
    return robot


class ControlLoop:
    """What episodes are rolled out on. Constructing one warms the policy up. `options` are `Controller`'s.

    Without a `policy`, the teleoperator drives throughout. Several loops may take turns on one `robot`.
    Leaving a `with` block holds or parks the arm.
    """

    def __init__(
        self,
        robot: RobotController,
        policy: Policy | PolicyProcess | PolicyLink | str | None,
        *,
        teleoperator: Teleoperator | None = None,
        instruction: str | None = None,
        max_ticks: int | None = None,
        subscribers: Subscribers = (),
        **options: Any,
    ) -> None:
        self.robot, self.backend, self.clock, self.teleoperator = (
            robot,
            robot.backend,
            robot.clock,
            teleoperator,
        )
        self.teleoperation_only = policy is None
        self.operator, self.subscribers = Operator(), as_subscribers(subscribers)
        self.instruction = self.backend.instruction if instruction is None else instruction
        self.max_ticks = self.backend.max_ticks if max_ticks is None else max_ticks
        if self.max_ticks is not None:
            require_positive("max_ticks", self.max_ticks)
        if teleoperator is not None:
            teleoperator.attach(self.backend.spec)
        elif self.teleoperation_only:
            advice = "With policy=none something else must drive, such as teleop=keyboard."
            raise ConfigError(for_caller("`policy` must be a policy or an address, and not None.", advice))
        self.controller = Controller(
            self.backend.spec,
            policy,
            safety=robot.safety,
            motion=robot.motion,
            instruction=self.instruction,
            **options,
        )
        self.spec, self.link = self.controller.spec, self.controller.inference.link
        try:
            self._warm_up()
        except BaseException:
            self.controller.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self.controller:
            self.robot.finish(error)

    def _warm_up(self) -> None:
        if not self.teleoperation_only:
            self.robot.adopt_start(self.controller.inference.binding.start_pose())
            if self.backend.simulated:
                self.backend.reset(0)
            self.controller.warm_up(self.backend.observe(), self.robot.start_pose)
