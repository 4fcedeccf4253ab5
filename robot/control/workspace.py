"""The box that the tool must stay in."""

from robot.errors import ConfigError
from robot.spec import RobotSpec


class Workspace:
    def attach(self, robot: RobotSpec) -> None:
        raise ConfigError("Workspace limits are not available yet. Use workspace=none.")
