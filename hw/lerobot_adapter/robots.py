"""Building a LeRobot robot from its type and keys, without connecting it."""

import dataclasses
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from policyloop.robot.errors import BackendFault, ConfigError, PolicyLoopError, unknown_name

log = logging.getLogger(__name__)


@contextmanager
def reporting(doing: str, kind: type[PolicyLoopError] = BackendFault) -> Iterator[None]:
    """LeRobot and its plugins raise exceptions of any class."""
    try:
        yield
    except PolicyLoopError:
        raise
    except Exception as error:
        raise kind(f"LeRobot could not {doing}: {' '.join(str(error).split()) or repr(error)}") from error


def make_robot(kind: str, keys: Mapping[str, Any]) -> Any:
    """What LeRobot's own commands make of `--robot.type=kind` and `--robot.KEY=VALUE`."""
    if find_spec("lerobot") is None:
        raise ConfigError(
            "backend=lerobot needs LeRobot in this environment: pip install 'lerobot[feetech]', "
            "or the extra that your robot needs."
        )
    import lerobot.robots

    _register_types(kind)
    choices = lerobot.robots.RobotConfig.get_known_choices()
    if kind not in choices:
        raise unknown_name("LeRobot robot type", kind, sorted(choices))
    fields = [field.name for field in dataclasses.fields(choices[kind])]
    for key in keys:
        if key not in fields:
            raise unknown_name(f"key of {kind}", key, fields)
    with reporting(f"build {kind} from backend.robot", ConfigError):
        config = import_module("draccus").decode(lerobot.robots.RobotConfig, {**keys, "type": kind})
        return lerobot.robots.make_robot_from_config(config)


def parts_of(robot: Any) -> list[Any]:
    """The robot, and those that it is made of, as a two-armed one is."""
    from lerobot.robots import Robot

    return [
        robot,
        *(part for item in vars(robot).values() if isinstance(item, Robot) for part in parts_of(item)),
    ]


def _register_types(wanted: str) -> None:
    """A type is known once its module has been imported."""
    import lerobot.robots
    from lerobot.utils.import_utils import register_third_party_plugins

    import_module("lerobot.cameras.opencv")
    register_third_party_plugins()
    modules = [module.name for module in pkgutil.iter_modules(lerobot.robots.__path__) if module.ispkg]
    for name in sorted(modules, key=lambda name: name[:2] != wanted[:2]):
        if wanted in lerobot.robots.RobotConfig.get_known_choices():
            return
        try:
            import_module(f"lerobot.robots.{name}")
        except ImportError as error:
            log.warning("LeRobot's %s is not available: %s", name, error)
