"""The interface of an action space. Spaces are pure, and sit before the safety stage."""

from policyloop.robot.backend import Observation
from policyloop.robot.spec import Array, RobotSpec


class ActionSpace:
    """The base class passes the backend's own actions through unchanged.

    An action is in the space's terms, and a command in the backend's. `previous` is the command that would
    hold the arm still: the last one that left the safety stage.
    """

    def attach(self, robot: RobotSpec) -> RobotSpec:
        """The robot as policies, monitors and the dataset see it. Raises `ConfigError` if it does not fit."""
        return robot

    def restart(self) -> None:
        """Forget earlier actions. Called when an episode starts, and whenever the chunk is dropped."""

    def view(self, observation: Observation) -> Observation:
        """The observation with the state that the attached spec declares."""
        return observation

    def align(self, rows: Array, previous: Array) -> Array:
        """The same actions, written so that they can be blended with the chunk in execution."""
        return rows

    def to_command(self, action: Array, previous: Array) -> Array | None:
        """The command that carries `action` out, or None if it is out of reach."""
        return action

    def to_action(self, command: Array, previous: Array) -> Array:
        """The action that `command` carries out."""
        return command
