"""A training run's losses: as a table and a plot in its folder, and in the trackers that were asked for."""

import csv
import hashlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from policyloop.robot.errors import ConfigError
from policyloop.robot.files import read_text, write_atomically

TABLE, PLOT = "curves.csv", "curves.png"


class Point(NamedTuple):
    stage: str
    step: int
    training_loss: float
    """The mean since the point before."""
    validation_loss: float | None
    learning_rate: float

    @property
    def scalars(self) -> dict[str, float]:
        values = zip(self._fields[2:], self[2:], strict=True)
        return {f"{self.stage}/{name}": value for name, value in values if isinstance(value, float)}


def require_trackers(names: Sequence[str]) -> None:
    """Before any time is spent on training."""
    for name in names:
        import_module(name)


class Curves(ExitStack):
    """It carries on the table that `folder` holds. `settings` describe the run to Weights & Biases."""

    def __init__(self, folder: Path, trackers: Sequence[str] = (), settings: Mapping[str, Any] = {}) -> None:
        super().__init__()
        self._folder = folder
        self._points = _read(folder / TABLE) if (folder / TABLE).exists() else []
        self._trackers: list[Callable[[Point], object]] = []
        if "tensorboard" in trackers:
            self._trackers.append(self._open_tensorboard())
        if "wandb" in trackers:
            self._trackers.append(self._open_wandb(settings))

    def add(self, point: Point) -> None:
        """A resumed stage repeats its last steps, whose old points then go."""
        self._points = [p for p in self._points if p.stage != point.stage or p.step < point.step] + [point]
        for track in self._trackers:
            track(point)

    def save(self) -> None:
        if not self._points:
            return
        csv.writer(table := io.StringIO()).writerows([Point._fields, *self._points])
        write_atomically(self._folder / TABLE, table.getvalue().encode())
        stages = list(dict.fromkeys(point.stage for point in self._points))
        figure = Figure((4 * len(stages), 3), layout="constrained")
        for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
            points = [point for point in self._points if point.stage == stage]
            axes.plot(
                [p.step for p in points], [p.training_loss for p in points], ".-", ms=2, label="training"
            )
            if judged := [(p.step, p.validation_loss) for p in points if p.validation_loss is not None]:
                axes.plot(*zip(*judged, strict=True), ".-", label="validation")
            is_positive = all(point.training_loss > 0 for point in points)
            axes.set(title=stage, xlabel="step", ylabel="loss", yscale="log" if is_positive else "linear")
            axes.legend()
        figure.savefig(picture := io.BytesIO(), format="png")
        write_atomically(self._folder / PLOT, picture.getvalue())

    def _open_tensorboard(self) -> Callable[[Point], object]:
        writer = import_module("torch.utils.tensorboard").SummaryWriter(self._folder / "tensorboard")
        self.callback(writer.close)
        return lambda point: [writer.add_scalar(*scalar, point.step) for scalar in point.scalars.items()]

    def _open_wandb(self, settings: Mapping[str, Any]) -> Callable[[Point], object]:
        """The project, the team and the mode come from its own environment variables."""
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        wandb = import_module("wandb")
        # The folder's configuration dates from the run's start, so a resume finds the same id.
        born = self._folder.resolve(), (self._folder / "config.yaml").stat().st_mtime_ns
        try:
            run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "policyloop"),
                name=self._folder.name,
                id=hashlib.sha256(repr(born).encode()).hexdigest()[:16],
                resume="allow",
                dir=self._folder,
                config=dict(settings),
            )
        except wandb.Error as error:
            raise ConfigError(f"Weights & Biases: {error} WANDB_MODE=offline needs no account.") from error
        self.enter_context(run)

        def track(point: Point) -> None:
            run.define_metric(f"{point.stage}/*", step_metric=f"{point.stage}/step")
            run.log(point.scalars | {f"{point.stage}/step": point.step})

        return track


def _read(path: Path) -> list[Point]:
    try:
        return [
            Point(stage, int(step), float(training), float(validation) if validation else None, float(rate))
            for stage, step, training, validation, rate in list(csv.reader(io.StringIO(read_text(path))))[1:]
        ]
    except ValueError as error:
        raise ConfigError(f"{path} has been changed. Move it away to carry on the training.") from error
