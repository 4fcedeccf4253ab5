"""Matching a model to a robot by name, and the only place where order and units are converted."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from policyloop.robot.backend import Observation
from policyloop.robot.control.mapping import Mapped, Mapping, Picture
from policyloop.robot.errors import BackendFault, ConfigError, PolicyFault, for_caller
from policyloop.robot.images import fit, fit_depth
from policyloop.robot.policy import Frame
from policyloop.robot.spec import (
    OPENING,
    ActionKind,
    Array,
    Camera,
    Channel,
    Image,
    PolicySpec,
    RobotSpec,
    Sensor,
    names,
)

_UNITS = {
    "rad": ("rad", 1.0),
    "deg": ("rad", math.pi / 180),
    "m": ("m", 1.0),
    "mm": ("m", 1e-3),
    OPENING: (OPENING, 1.0),
    "percent": (OPENING, 1e-2),
}
_RENAMING = (
    "If only names differ, pass Mapping(cameras={ITS_NAME: YOURS}, channels={YOURS: {'name': ITS_NAME}}).",
    "If only names differ, use mapping.cameras.ITS_NAME=YOURS or mapping.channels.YOURS.name=ITS_NAME.",
)
_END_EFFECTOR_KEYS = {
    ActionKind.EE_POSE: "action_space.rotation",
    ActionKind.EE_DELTA: "action_space.rotation and action_space.frame",
}


class Binding:
    """Translates between a robot and a model (a policy or a monitor). A mismatch is a `ConfigError`."""

    def __init__(
        self, robot: RobotSpec, model: PolicySpec, role: str = "policy", mapping: Mapping | None = None
    ) -> None:
        view = (mapping or Mapping()).present(robot)
        relative = tuple(dict.fromkeys(model.relative + view.relative))
        if problems := _mismatches(view.spec, model) + _relative_rotations(model, relative):
            problems += [for_caller(*_RENAMING)] if mapping is not None else []
            raise ConfigError(
                f"The {role} '{model.name}' does not fit the robot '{robot.name}': {' '.join(problems)}"
            )
        self._model = model
        self._pictures = view.pictures
        offered = {sensor.name: sensor for sensor in robot.sensors}
        self._sensors = [
            (each, view.sensors[each.name], offered[str(view.sensors[each.name].source)])
            for each in model.sensors
        ]
        padded = {camera.name for camera in view.spec.cameras if camera.padded}
        self._cameras = [replace(each, padded=each.padded or each.name in padded) for each in model.cameras]
        self._state_index, self._state_scale, self._state_offset = _route(
            robot.state, view.state, model.state
        )
        self._state_names = [robot.state[index].name for index in self._state_index]
        self._action_index, self._action_scale, offsets = _route(robot.action, view.action, model.action)
        self._relative_actions = [names(model.action).index(name) for name in relative]
        self._relative_states = [names(robot.state).index(view.action[name].source) for name in relative]
        # A change of position has no zero to shift.
        changes = robot.increment_mask[self._action_index]
        changes[self._relative_actions] = True
        self._action_offset = np.where(changes, 0.0, offsets)

    def frame(self, tick: int, observation: Observation, with_images: bool = True) -> Frame:
        sensors = {
            wanted.name: _reading(observation, wanted, view, source)
            for wanted, view, source in self._sensors
            if with_images or wanted.kind != "depth"
        }
        return Frame(
            tick, self.state(observation.state), self.images(observation) if with_images else {}, sensors
        )

    def fetch_images(self, observation: Observation) -> None:
        """Have a simulator render now what `images` will read."""
        for camera in self._cameras:
            observation.images.get(str(self._pictures[camera.name].source))
        for _, _, source in self._sensors:
            observation.sensors.get(source.name)

    def images(
        self, observation: Observation, resize: Callable[[Image, Camera], Image] = fit
    ) -> dict[str, Image]:
        pictures = ((camera, self._pictures[camera.name]) for camera in self._cameras)
        return {
            camera.name: resize(picture.cut(_image(observation, str(picture.source))), camera)
            for camera, picture in pictures
        }

    def state(self, robot_state: Array) -> Array:
        return np.asarray(
            (robot_state[self._state_index] - self._state_offset) / self._state_scale, np.float32
        )

    def start_pose(self) -> dict[str, float]:
        """Where the model's training episodes began, in the robot's names and units. Empty if unknown."""
        if not self._model.start_state:
            return {}
        pose = np.array(self._model.start_state) * self._state_scale + self._state_offset
        return dict(zip(self._state_names, pose.tolist(), strict=True))

    def to_robot(self, chunk: Array, anchor: Array) -> Array:
        """The model's chunk as absolute robot actions. `anchor` is the state that it was inferred from."""
        if not np.isfinite(chunk).all():
            row, column = np.argwhere(~np.isfinite(chunk))[0]
            raise PolicyFault(
                f"The policy '{self._model.name}' returned {chunk[row, column]} for "
                f"'{self._model.action[column].name}' in row {row}. None of that chunk was executed."
            )
        scaled = chunk * self._action_scale + self._action_offset
        scaled[:, self._relative_actions] += anchor[self._relative_states]
        rows = np.empty_like(scaled)
        rows[:, self._action_index] = scaled
        return np.asarray(rows, np.float64)

    def to_model(self, rows: Array, anchor: Array) -> Array:
        """The inverse of `to_robot`."""
        ordered = rows[:, self._action_index].astype(np.float64)
        ordered[:, self._relative_actions] -= anchor[self._relative_states]
        return np.asarray((ordered - self._action_offset) / self._action_scale)


def _image(observation: Observation, camera: str) -> Image:
    image = observation.images.get(camera)
    if image is None or np.ndim(image) != 3 or image.shape[2] != 3:
        gave = "no image" if image is None else f"the shape {np.shape(image)}"
        raise BackendFault(f"The camera '{camera}' gave {gave}. An image is (height, width, 3).")
    return image


def _reading(observation: Observation, wanted: Sensor, view: Picture, source: Sensor) -> Array:
    """A sensor's array in the model's shape, unit and dtype."""
    found = observation.sensors.get(source.name)
    if found is None or np.shape(found) != source.shape:
        gave = "nothing" if found is None else f"the shape {np.shape(found)}"
        raise BackendFault(f"The sensor '{source.name}' gave {gave}, and declares {source.shape}.")
    reading = np.asarray(found)
    if source.kind == "depth":
        depth = view.cut(np.where(np.isfinite(reading), reading, 0).reshape(source.shape[:2]))
        reading = fit_depth(depth, wanted.shape[0], wanted.shape[1], bool(view.pad))
    if (scale := _sensor_scale(source, wanted)) not in (None, 1):
        reading = reading * scale
    if reading.dtype.kind == "f" and np.dtype(wanted.dtype).kind in "iu":
        reading = np.rint(reading).clip(np.iinfo(wanted.dtype).min, np.iinfo(wanted.dtype).max)
    return reading.reshape(wanted.shape).astype(wanted.dtype)


def _sensor_scale(source: Sensor, wanted: Sensor) -> float | None:
    """A sensor without a unit is taken as it is, but depth is in metres."""
    units = [each.unit or "m" * (each.kind == "depth") for each in (source, wanted)]
    return _scale(*units) if all(units) else 1.0


def _sensor_clashes(robot: RobotSpec, model: PolicySpec) -> Iterator[str]:
    offered = {sensor.name: sensor for sensor in robot.sensors}
    for wanted in model.sensors:
        source = offered.get(wanted.name, wanted)
        is_depth = source.kind == "depth" and len(wanted.shape) >= 2 and wanted.shape[2:] in ((), (1,))
        sizes = [[side for side in each.shape if side > 1] for each in (source, wanted)]
        if (not is_depth and sizes[0] != sizes[1]) or _sensor_scale(source, wanted) is None:
            yield (
                f"It reads the sensor '{wanted.name}' as {wanted.shape} {wanted.unit}, but the robot's is "
                f"{source.shape} {source.unit}."
            )


def _kind_clashes(robot: RobotSpec, model: PolicySpec) -> list[str]:
    kinds = dict(zip(names(robot.action), robot.action_kinds, strict=True))
    if not any(channel.action_kind for channel in (*robot.action, *model.action)):
        if model.action_kind == robot.action_kind:
            return []
        space = "native" if model.action_kind is ActionKind.JOINT_POSITION else model.action_kind
        advice = for_caller("Pass an `action_space` of that kind.", f"Use action_space={space}.")
        return [f"Its actions are {model.action_kind}, but the robot takes {robot.action_kind}. {advice}"]
    return [
        f"It gives '{name}' as {kind}, but the robot takes {kinds[name]}."
        for name, kind in zip(names(model.action), model.action_kinds, strict=True)
        if kinds.get(name, kind) != kind
    ]


def _route(
    offered: Sequence[Channel], shown: dict[str, Mapped], wanted: Sequence[Channel]
) -> tuple[Array, Array, Array]:
    """For each wanted channel: its index among those offered, and the scale and offset that lead there."""
    links = [(shown[channel.name], channel.unit) for channel in wanted]
    index = [names(offered).index(mapped.source) for mapped, _ in links]
    scale = [mapped.scale * (_scale(unit, mapped.channel.unit) or 1.0) for mapped, unit in links]
    return (
        np.array(index, int),
        np.array(scale, float),
        np.array([mapped.offset for mapped, _ in links], float),
    )


def _scale(unit: str, target: str) -> float | None:
    base, size = _UNITS.get(unit, (unit, 1.0))
    target_base, target_size = _UNITS.get(target, (target, 1.0))
    return size / target_size if base == target_base else None


def _mismatches(robot: RobotSpec, model: PolicySpec) -> list[str]:
    problems = [
        *_missing("reads the joints", model.state, robot.state),
        *_missing("reads the cameras", model.cameras, robot.cameras),
        *_missing("reads the sensors", model.sensors, robot.sensors),
        *_sensor_clashes(robot, model),
        *dict.fromkeys(_unit_clashes(model.state, robot.state) + _unit_clashes(model.action, robot.action)),
    ]
    if set(names(model.action)) != set(names(robot.action)):
        problems.append(f"It drives {_listed(model.action)}, but the robot takes {_listed(robot.action)}.")
        if model.action_kind == robot.action_kind and robot.action_kind in _END_EFFECTOR_KEYS:
            problems.append(f"The robot's names follow {_END_EFFECTOR_KEYS[robot.action_kind]}.")
    problems += _kind_clashes(robot, model)
    if not math.isclose(model.rate_hz, robot.rate_hz, rel_tol=2e-3):
        problems.append(f"It was made for {model.rate_hz:g} Hz, but the robot runs at {robot.rate_hz:g} Hz.")
    return problems


def _relative_rotations(model: PolicySpec, relative: Sequence[str]) -> list[str]:
    turns = [c for c in model.action if c.name in relative and not c.is_gripper]
    turns = [channel for channel in turns if _scale(channel.unit, "m") is None]
    if model.action_kind not in _END_EFFECTOR_KEYS or not turns:
        return []
    return [
        f"It gives the rotation {_listed(turns)} as an offset from the state, but rotations do not add. "
        "Have it return absolute rotations, or turns as end-effector deltas (ee_delta)."
    ]


def _missing(
    verb: str, wanted: Sequence[Channel | Camera | Sensor], offered: Sequence[Channel | Camera | Sensor]
) -> list[str]:
    if set(names(wanted)) <= set(names(offered)):
        return []
    return [f"It {verb} {_listed(wanted)}, but the robot has {_listed(offered)}."]


def _unit_clashes(wanted: Sequence[Channel], offered: Sequence[Channel]) -> list[str]:
    units = {channel.name: channel.unit for channel in offered}
    clashes = {
        f"{channel.name} ('{channel.unit}' against '{units[channel.name]}')": None
        for channel in wanted
        if channel.name in units and _scale(channel.unit, units[channel.name]) is None
    }
    if not clashes:
        return []
    return [f"Units cannot be converted for {', '.join(clashes)}. Known units: {', '.join(_UNITS)}."]


def _listed(items: Sequence[Channel | Camera | Sensor]) -> str:
    return f"[{', '.join(names(items))}]"
