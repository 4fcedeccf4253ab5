"""Plan from today's images and the joints expected at the hand-over, as VLASH does."""

from robot.control.strategies.base import Order, Outlook, Progress, Strategy
from robot.errors import ConfigError
from robot.spec import ActionKind, Array, RobotSpec, names


class FutureState(Strategy):
    name = method = "future_state"

    def prepare(self, outlook: Outlook) -> tuple[Strategy, int]:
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

    def ask(self, progress: Progress) -> Order | None:
        if not progress.is_due:
            return None
        if not (lead := progress.within_reach(progress.delay.likely)):
            return Order()
        state = roll_forward(progress.robot, progress.state, progress.timeline.upcoming()[:lead])
        return Order(method=self.method, lead=lead, delay=lead, state=state)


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
