"""Plan from today's images and the joints expected at the hand-over, as VLASH does."""

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy, StrategyContext
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import ActionKind, Array, RobotSpec, names


class FutureState(Strategy):
    name = method = "future_state"

    def prepare(self, outlook: StrategyContext) -> tuple[Strategy, int]:
        policy = outlook.policy
        unplanned = [name for name in names(policy.state) if name not in names(policy.action)]
        if policy.action_kind is ActionKind.EE_DELTA or (
            policy.action_kind is ActionKind.EE_POSE and unplanned
        ):
            raise ConfigError(
                f"strategy=future_state cannot tell this policy's state from {policy.action_kind} actions. "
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
    scale = robot.period_s if robot.action_kind is ActionKind.JOINT_VELOCITY else 1.0
    for column, channel in enumerate(robot.action):
        if channel.name in names(robot.state):
            index = names(robot.state).index(channel.name)
            incremental = robot.action_kind.is_incremental and not channel.is_gripper
            future[index] = state[index] + scale * rows[:, column].sum() if incremental else rows[-1, column]
    return future
