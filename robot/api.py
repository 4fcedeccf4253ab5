"""One episode from Python, in one call."""

from collections.abc import Callable
from pathlib import Path

from policyloop.robot.backend import Backend
from policyloop.robot.control.clocks import TimeSource
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.monitors import Monitor
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.control.safety import SafetySettings
from policyloop.robot.control.spaces import ActionSpace
from policyloop.robot.control.strategies import Strategy
from policyloop.robot.control.workspace import Workspace
from policyloop.robot.policy import Policy
from policyloop.robot.step import Step
from policyloop.robot.subscriber import Subscribers
from policyloop.robot.transport.process import PolicyProcess


def run_episode(
    backend: Backend,
    policy: Policy | PolicyProcess | str,
    *,
    seed: int = 0,
    strategy: Strategy | str = "auto",
    horizon: int | None = None,
    monitor: Monitor | str | Path | None = None,
    corrector: ResidualCorrector | str | Path | None = None,
    mapping: Mapping | None = None,
    action_space: ActionSpace | None = None,
    motion: MotionSettings | None = None,
    latency_ms: float | str = 0,
    clock: str | TimeSource | None = None,
    safety: SafetySettings | None = None,
    workspace: Workspace | None = None,
    stop_file: Path | str | None = None,
    instruction: str | None = None,
    instruction_file: Path | str | None = None,
    max_ticks: int | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    subscribers: Subscribers = (),
) -> EpisodeResult:
    """Roll out one episode through the same loop and protocol as the commands.

    `policy` is an object, served from a thread, a `PolicyProcess`, the address of a running server, or
    whatever `load_policy` takes, which gets a process. On the wall clock avoid an object: its model competes
    with the loop for the interpreter. `monitor` and `corrector` may be shipped names or folders too. Nothing
    is recorded: use `evaluate` for that.

    `strategy` says when to ask and how chunks join, and `horizon` how many actions are executed between two.
    `latency_ms` is injected: 100, "50..200", "100+-30", or "measured" for as long as the policy takes.
    `clock` is "virtual", the default in simulation, or "wall". `mapping` and `action_space` say how the
    policy sees the robot. `motion`, `safety` and `workspace` set the pace and the limits. `instruction` and
    `max_ticks` replace the backend's own.
    A planner changes the instruction within the episode by rewriting `instruction_file`.

    A physical arm stops while `stop_file` exists, which by default is ~/.cache/policyloop/STOP. However
    the call ends, the arm is left at rest and not pushing.
    """
    robot = take_robot(
        backend, clock=clock, motion=motion, safety=safety, workspace=workspace, stop=stop_file
    )
    with ControlLoop(
        robot,
        policy,
        strategy=strategy,
        horizon=horizon,
        monitor=monitor,
        corrector=corrector,
        mapping=mapping,
        action_space=action_space,
        latency_ms=latency_ms,
        instruction=instruction,
        instruction_file=instruction_file,
        max_ticks=max_ticks,
        subscribers=subscribers,
    ) as loop:
        return Episode(loop, seed, on_step).run()
