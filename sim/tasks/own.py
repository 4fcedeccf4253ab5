"""A user's own scene and task."""

import inspect
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from policyloop.robot.errors import ConfigError, for_caller, setting
from policyloop.sim.tasks import Task
from policyloop.sim.tasks.pick_place import PickPlace
from policyloop.sim.world import World

log = logging.getLogger(__name__)


class Unscored(Task):
    """A scene with nothing to achieve."""

    def outcome(self, world: World) -> None:
        return None


def python_task(target: str, found: "partial[Any]", options: Mapping[str, Any], model: Path | None) -> Task:
    """What `task=python` builds. `found` wraps the class that `target` names."""
    kind = found.func
    if not isinstance(kind, type) or not issubclass(kind, Task):
        raise ConfigError(f"{target} must be a subclass of policyloop.sim.tasks.Task.")
    if inspect.isabstract(kind):
        raise ConfigError(f"{target} needs a method outcome(world), which returns True, False or None.")
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise ConfigError(f"{target} cannot be called with task.options: {error}.") from None
    task = kind(**options)
    if model is None and not hasattr(task, "scene"):
        raise ConfigError(f"{target} has no scene. Add backend.model=scene.xml, or set `scene` in the class.")
    task.scene = Path(model or task.scene)  # Here, so that the expert's process gets the same scene.
    return task


def task_for_model(task: Task | None) -> Task:
    """The task to run in a user's scene. The shipped ones know only their own."""
    if task is None or type(task) is PickPlace:  # It is the default, so nobody need have asked for it.
        how = for_caller("give a `task` of your own", "add task=python")
        log.info("This scene has no task, so no episode can succeed. To score it, %s.", how)
        return Unscored()
    if type(task).__module__.startswith("policyloop.sim.tasks.") and not isinstance(task, Unscored):
        how = for_caller("subclass of Task", "with task=python task.target=my_file.py:MyTask")
        raise ConfigError(
            f"The task {type(task).__name__} runs only in its own scene. Leave out either task or "
            f"{setting('backend.model')}, or give your own {how}."
        )
    return task
