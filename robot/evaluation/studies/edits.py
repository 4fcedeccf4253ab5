"""Seeded changes to a recording's images: what a monitor must notice, and what it must not."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, cast

import cv2
import numpy as np
from msgspec import Meta, Struct

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.evaluation.replay import Edit, Recording
from policyloop.robot.evaluation.studies.objects import find_object, follow, moved, shifted
from policyloop.robot.spec import Array, Image, RobotSpec, names

_Fraction = Annotated[float, Meta(gt=0, lt=1)]
_Place = Annotated[float, Meta(ge=0, le=1)]
_COVER_LIGHT, _COVER_NOISE = 0.1, 1.5
"""A cover lets through this share of the mean colour, and the sensor still adds noise of so many levels."""


class Kind(StrEnum):
    OBJECT = "object moved"
    BUMP = "camera bumped"
    COVER = "camera covered"
    LIGHT = "light changed"


class EditSettings(Struct):
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    camera: str | None
    object_shift: _Fraction
    object_box: tuple[_Place, _Place, _Place, _Place] | None
    camera_shift: _Fraction
    light: _Fraction

    def require_fit(self, robot: RobotSpec) -> None:
        cameras = names(robot.cameras)
        if not cameras:
            raise ConfigError(
                "This recording has no camera to edit. `policyloop eval backend=dataset` reports its alarms."
            )
        if self.camera is not None and self.camera not in cameras:
            raise unknown_name("edits.camera", self.camera, cameras)
        narrowest = min(camera.width for camera in robot.cameras if self.camera in (None, camera.name))
        for key, shift in {"object_shift": self.object_shift, "camera_shift": self.camera_shift}.items():
            if shift * narrowest < 1:
                raise ConfigError(
                    f"edits.{key}={shift:g} is less than one of the picture's {narrowest} pixels."
                )
        if self.object_box is None:
            return
        left, top, right, bottom = self.object_box
        if left >= right or top >= bottom:
            raise ConfigError(
                f"edits.object_box is [left,top,right,bottom], and {list(self.object_box)} is empty."
            )
        if self.camera is None and len(cameras) > 1:
            raise ConfigError(
                f"Say which picture edits.object_box is in, with edits.camera: {', '.join(cameras)}."
            )


@dataclass(frozen=True)
class PlannedEdit:
    kind: Kind
    tick: int
    camera: str
    """The one that is edited. The light changes in all of them."""
    apply: Edit
    """For one replay. It changes nothing before `tick`."""
    shift: tuple[int, int] | None = None
    """In pixels, to the right and down."""
    gain: float | None = None


def _editable_ticks(recording: Recording, window: int) -> list[int]:
    """Those in the episode's middle third that have a whole window after them."""
    middle = range(max(1, recording.ticks // 3), 2 * recording.ticks // 3)
    return [tick for tick in middle if tick + window < recording.ticks]


def plan_edit(kind: Kind, recording: Recording, settings: EditSettings, window: int) -> PlannedEdit | None:
    """None if the episode is too short, or shows no object. It does not depend on the monitor."""
    if not (ticks := _editable_ticks(recording, window)):
        return None
    rng = np.random.default_rng([settings.seed, recording.index, list(Kind).index(kind)])
    onset, angle = ticks[int(rng.random() * len(ticks))], rng.uniform(0, 2 * np.pi)
    cameras = [each for each in recording.spec.cameras if settings.camera in (None, each.name)]
    cameras = [cameras[at] for at in rng.permutation(len(cameras))]
    name = cameras[0].name
    if kind is Kind.LIGHT:
        gain = 1 + settings.light * float(rng.choice([-1, 1]))
        return PlannedEdit(kind, onset, name, _relight(onset, gain), gain=gain)
    if kind is Kind.COVER:
        return PlannedEdit(kind, onset, name, _cover(onset, name, rng))
    if kind is Kind.BUMP:
        shift = _pixels(settings.camera_shift * cameras[0].width, angle)
        return PlannedEdit(kind, onset, name, _bump(onset, name, shift), shift)
    images, box = recording.images(onset), settings.object_box
    for camera in cameras:
        image = images[camera.name]
        if (mask := find_object(image) if box is None else _box_mask(image, box)) is not None:
            shift = _pixels(settings.object_shift * camera.width, angle)
            edit = _move(onset, camera.name, mask, shift, follows=box is None)
            return PlannedEdit(kind, onset, camera.name, edit, shift)
    return None


def _pixels(length: float, angle: float) -> tuple[int, int]:
    """Whole pixels, so that the edit does not blur the picture as well."""
    return round(length * np.cos(angle)), round(length * np.sin(angle))


def _box_mask(image: Image, box: tuple[float, float, float, float]) -> Array:
    height, width = image.shape[:2]
    left, top, right, bottom = np.multiply(box, [width, height, width, height])
    mask = np.zeros((height, width), np.uint8)
    mask[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = 1
    return mask


def _relight(onset: int, gain: float) -> Edit:
    def edit(tick: int, images: Mapping[str, Image]) -> Mapping[str, Image]:
        if tick < onset:
            return images
        return {name: cast(Image, cv2.convertScaleAbs(image, alpha=gain)) for name, image in images.items()}

    return edit


def _cover(onset: int, camera: str, rng: np.random.Generator) -> Edit:
    def edit(tick: int, images: Mapping[str, Image]) -> Mapping[str, Image]:
        if tick < onset:
            return images
        image = images[camera]
        dark = _COVER_LIGHT * image.mean(axis=(0, 1)) + rng.normal(0, _COVER_NOISE, image.shape)
        return {**images, camera: np.rint(dark).clip(0, 255).astype(np.uint8)}

    return edit


def _bump(onset: int, camera: str, shift: tuple[int, int]) -> Edit:
    return lambda tick, images: images if tick < onset else {**images, camera: shifted(images[camera], shift)}


def _move(onset: int, camera: str, mask: Array, shift: tuple[int, int], follows: bool) -> Edit:
    previous: Image | None = None

    def edit(tick: int, images: Mapping[str, Image]) -> Mapping[str, Image]:
        nonlocal mask, previous
        if tick < onset:
            return images
        if follows and previous is not None:  # The arm may be carrying it.
            mask = follow(mask, previous, images[camera])
        previous = images[camera]
        return {**images, camera: moved(images[camera], mask, shift)}

    return edit
