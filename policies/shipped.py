"""Finding checkpoints: the user's own, or those that come with the package. Needs no torch."""

from pathlib import Path
from typing import Any

from policyloop.robot import checkpoints
from policyloop.robot.control import corrector
from policyloop.robot.control.monitors import latent_model
from policyloop.robot.control.monitors.latent import LatentMonitor
from policyloop.robot.errors import ConfigError, for_caller, setting

SHIPPED = checkpoints.SHIPPED


def locate(path: str | None, task: str, card: str, key: str) -> Path:
    """The folder that holds the file `card`: `path` if given, or else the one shipped for `task`.

    `path` may also name a shipped one, or one of an earlier release, such as "pick_place@0.1.0".
    """
    key = setting(key)
    kind = Path(card).stem
    if path is None:
        folder = checkpoints.SHIPPED / task
    else:
        folder = checkpoints.released_folder(path, kind) or checkpoints.folder_or_shipped(path, kind)
    if folder.is_file():
        folder = folder.parent
    if (folder / card).is_file():
        return folder
    if path is not None and not task:  # Then nothing stands in for a path that is left out.
        raise ConfigError(
            f"{path} has no {card}. Set {key} to a folder written by `policyloop train`, "
            f"or to one of those in {SHIPPED}."
        )
    shipped = ", ".join(sorted(found.parent.name for found in SHIPPED.glob(f"*/{card}")))
    cause = f"No checkpoint is shipped for the task '{task}'" if path is None else f"{path} has no {card}"
    otherwise = for_caller("set only `task`", "leave it out")
    raise ConfigError(
        f"{cause}. Set {key} to a folder written by `policyloop train`, "
        f"or {otherwise} to use the one shipped for: {shipped}."
    )


def latent_monitor(path: str | None = None, task: str = "", **options: Any) -> LatentMonitor:
    """The monitor trained into the folder `path`, or else the one shipped for `task`."""
    return LatentMonitor(locate(path, task, latent_model.CARD, "monitor.path"), **options)


def residual_corrector(path: str | None = None, task: str = "") -> corrector.ResidualCorrector:
    """The corrector trained into the folder `path`, or else the one shipped for `task`."""
    return corrector.ResidualCorrector(locate(path, task, corrector.CARD, "corrector.path"))
