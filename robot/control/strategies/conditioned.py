"""The strategies that tell the policy what will be executed while it infers, so that chunks join."""

from typing import Literal, get_args

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy, StrategyContext
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names, require_positive


class Prefix(Strategy):
    """Tells a policy that was trained for it which actions are already committed (arXiv 2512.05964)."""

    name = method = "prefix"

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        if not (delay := progress.within_reach(progress.delay.likely)):
            return RequestOptions()
        return RequestOptions(method=self.method, committed=progress.timeline.upcoming()[:delay], delay=delay)


Mask = Literal["exp", "linear", "ones", "zeros"]
Jacobian = Literal["identity", "full"]


class Rtc(Strategy):
    """Real-time chunking (arXiv 2506.07339): guides a flow policy to agree with the rest of the old chunk."""

    name = method = "rtc"

    def __init__(self, mask: Mask = "exp", jacobian: Jacobian = "identity", max_weight: float = 4.0) -> None:
        for key, value, kind in (("mask", mask, Mask), ("jacobian", jacobian, Jacobian)):
            if value not in get_args(kind):
                raise unknown_name(key, value, get_args(kind))
        require_positive("strategy.max_weight", max_weight)
        self._mask, self._jacobian, self._max_weight = mask, jacobian, max_weight

    @classmethod
    def fits(cls, outlook: StrategyContext) -> bool:
        """Guidance needs no training, so the policy's `max_delay` does not bound it."""
        return cls.method in outlook.policy.methods

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        if not progress.timeline:
            return RequestOptions()
        return RequestOptions(
            method=self.method,
            committed=progress.timeline.upcoming(),
            delay=min(progress.delay.likely, len(progress.timeline)),
            options={"mask": self._mask, "jacobian": self._jacobian, "max_weight": self._max_weight},
        )


class FutureState(Strategy):
    """Infers from the present images and the joints expected at the hand-over, as VLASH does."""

    name = method = "future_state"

    def prepare(self, outlook: StrategyContext) -> tuple[Strategy, int]:
        policy = outlook.policy
        unplanned = [name for name in names(policy.state) if name not in names(policy.action)]
        if policy.action_kind is ActionKind.EE_DELTA or (
            policy.action_kind is ActionKind.EE_POSE and unplanned
        ):
            raise ConfigError(
                f"future_state cannot tell this policy's state from {policy.action_kind} actions. "
                "Use prefix, rtc or async."
            )
        return super().prepare(outlook)

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        if not (lead := progress.within_reach(progress.delay.likely)):
            return RequestOptions()
        state = roll_forward(progress.robot, progress.state, progress.timeline.upcoming()[:lead])
        return RequestOptions(method=self.method, lead=lead, delay=lead, state=state)


def roll_forward(robot: RobotSpec, state: Array, rows: Array) -> Array:
    """The state after `rows`, if the arm tracks them perfectly. Channels that no action drives stay."""
    future = state.astype(float)
    scales, increments = robot.step_per_unit, robot.increment_mask
    for column, channel in enumerate(robot.action):
        if channel.name in names(robot.state):
            index = names(robot.state).index(channel.name)
            # A state channel with a kind of its own measures a velocity, which is not summed.
            is_summed = increments[column] and robot.state[index].action_kind is None
            travel = scales[column] * rows[:, column].sum()
            future[index] = state[index] + travel if is_summed else rows[-1, column]
    return future
