"""An arm's description: its joints and servos as its YAML file gives them, and how far each can travel."""

import logging
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from policyloop.hw.servos.registers import FAMILIES, RAD_PER_TICK, TURN, Family
from policyloop.hw.settings import MOST_RAD, check_position, check_rates
from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.files import fold_fields, fold_names, read_yaml, to_type
from policyloop.robot.spec import OPENING, Channel, require_positive

log = logging.getLogger(__name__)

FORMAT = 1
SHIPPED = Path(__file__).resolve().parents[1] / "arms"
_TEXT_KEYS = ("name", "positive", "zero_pose")
_POSES = ("start_pose", "raised_pose", "park_pose")
T = TypeVar("T", bound=Struct)
End = Literal["low", "high"]
"""An end of a joint's calibrated sweep."""

WHOLE_ENCODER = TURN - 128
"""A joint that crosses the encoder's wrap is recorded from about 0 to about 4095."""
_NUDGE_TICKS = 200
"""About 18 degrees."""
# Shares of a joint's travel. Healthy published SO-101 sweeps lie between 0.97 and 1.05, and grippers to 1.09.
_LEAST_SHARE, _FULL_SHARE, _MOST_SHARE = 2 / 3, 0.9, 1.25
_FULL_SHARE_OF_RANGE = 0.85


class Joint(Struct, frozen=True, omit_defaults=True):
    """One servo. A gripper's numbers are in openings, and all others in radians."""

    id: Annotated[int, Meta(ge=0, le=252)]
    model: str
    max_speed: float
    max_acceleration: float
    range: tuple[float, float] | None = None
    """Narrows the limits that the calibration's sweep gives."""
    travel: float | None = None
    """The usual angle between its stops, in radians for a gripper too. A sweep is checked against it."""
    sign: int = 1
    offset: float | None = None
    """The angle at the middle of the calibration's sweep. By default it is the middle of `range`."""
    gripper: bool = False
    full_turn: bool = False
    """It has no stops, so it is not swept."""
    reversed: bool = False
    """It is mounted the other way round, so calibration gives it drive mode 1."""
    positive: str = "in its positive direction"
    settings: dict[str, int] = {}

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "model", self.model.lower())

    @property
    def unit(self) -> str:
        return OPENING if self.gripper else "rad"

    def channel(self, name: str) -> Channel:
        low, high = self.range or (None, None)
        return Channel(name, self.unit, low, high, self.max_speed, self.max_acceleration)


class Description(Struct, frozen=True, omit_defaults=True):
    format: int
    name: str
    bus: str
    baud: Annotated[int, Meta(gt=0)]
    joints: Annotated[dict[str, Joint], Meta(min_length=1)]
    start_pose: dict[str, float] | None = {}
    """Joints that are left out start where the policy's training did. None starts wherever the arm is."""
    raised_pose: dict[str, float] | None = None
    park_pose: dict[str, float | End] | None = None
    zero_pose: str = "the pose in which every joint of its model is at zero"
    lerobot_folders: tuple[str, ...] = ()

    @property
    def family(self) -> Family:
        return FAMILIES[self.bus]

    def settings(self, name: str) -> dict[int, int]:
        """The value of one register, for each id that has one."""
        wanted = {joint.id: self.family.defaults | joint.settings for joint in self.joints.values()}
        return {id: values[name] for id, values in wanted.items() if name in values}


def describe(arm: str, **changes: Any) -> Description:
    """A shipped arm by name or a YAML file by path, with the user's `changes` merged in."""
    content = _read(arm)
    try:
        if not isinstance(joints := changes.get("joints") or {}, Mapping):
            raise ConfigError("joints must hold changes by joint, such as joints.elbow_flex.sign=-1.")
        if not isinstance(content.get("joints"), dict):
            raise ConfigError("'joints' must name each joint, with its id, model and limits.")
        for name in joints.keys() - content["joints"].keys():
            raise unknown_name("joint", name, content["joints"])
        given = {key: value for key, value in changes.items() if value != {}}  # It must not undo a null.
        content = _changed(content, {**given, "joints": joints})
        content["park_pose"] = _read_ends(content.get("park_pose"))
        content["joints"] = {name: _convert(item, Joint, name) for name, item in content["joints"].items()}
        content["bus"] = str(content.get("bus", "")).lower()
        description = _convert(content, Description, "the arm")
        _check(description)
    except ConfigError as error:
        raise ConfigError(f"In the arm '{arm}': {error}") from error
    return description


def shipped_for(lerobot_folder: str) -> Description | None:
    """The shipped arm whose calibrations LeRobot keeps in this folder."""
    arms = (describe(path.stem) for path in sorted(SHIPPED.glob("*.yaml")))
    return next((arm for arm in arms if lerobot_folder in arm.lerobot_folders), None)


def _read_ends(pose: Any) -> Any:
    """Tell the words for a sweep's ends, in any letter case, from numbers that are written as text."""
    if not isinstance(pose, Mapping):
        return pose
    read: dict[str, str | float] = {}
    for name, value in pose.items():
        word = str(value).strip().lower()
        try:
            read[name] = word if word in ("low", "high") else to_type(value, float)
        except msgspec.ValidationError as error:
            raise ConfigError(f"park_pose[{name!r}] must be a number, low or high, not {value!r}.") from error
    return read


def _read(arm: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = shipped.get(arm.lower()) or Path(arm).expanduser()
    if not path.is_file():
        raise ConfigError(f"{unknown_name('arm', arm, shipped)} Or give the path of a YAML file.")
    content = read_yaml(path, lambda key: str(key).lower() in _TEXT_KEYS).content
    formats = [value for key, value in content.items() if str(key).lower() == "format"]
    if not formats:
        raise ConfigError(f"{path} needs the line 'format: {FORMAT}'.")
    if (version := _convert({"format": formats[0]}, _Versioned, str(path)).format) > FORMAT:
        raise ConfigError(
            f"{path} has format {version}, and this version reads {FORMAT}. Upgrade policyloop."
        )
    try:
        return _on_its_base(fold_names(fold_fields(content, Description), ["base"]), path.stem, shipped)
    except ConfigError as error:
        raise ConfigError(f"In {path}: {error}") from error


def _on_its_base(content: dict[str, Any], name: str, shipped: Collection[str]) -> dict[str, Any]:
    if (base := content.pop("base", None)) is not None and str(base).lower() not in shipped:
        raise unknown_name("base", base, shipped)
    arm = _read(base) if base else {}
    _fold_names(content, list(arm.get("joints", ())))
    return _changed(arm, {"name": name, **content})


class _Versioned(Struct):
    format: int


def _fold_names(content: dict[str, Any], inherited: list[str]) -> None:
    """Spell joints as the base or the file's own `joints` do, and settings as the registers do."""
    joints = {}
    if isinstance(content.get("joints"), dict):
        joints = content["joints"] = fold_names(content["joints"], inherited)
    for key in _POSES:
        if isinstance(content.get(key), dict):
            content[key] = fold_names(content[key], [*inherited, *joints])
    for joint in joints.values():
        if isinstance(joint, dict) and isinstance(given := joint.get("settings"), dict):
            joint["settings"] = fold_names(given, [str(key).lower() for key in given])


def _changed(arm: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Default offsets are settled first, so that narrowing a joint's range does not move its zero."""
    for name, item in arm.get("joints", {}).items():
        if isinstance(item, dict) and item.get("range") and item.get("offset") is None:
            joint = _convert(item, Joint, name)
            if joint.range and not joint.gripper:
                item["offset"] = sum(joint.range) / 2
    return dict(_merged(arm, changes))


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


def _convert(content: Any, kind: type[T], owner: str) -> T:
    for key in content if isinstance(content, dict) else ():
        if key not in kind.__struct_fields__:
            raise unknown_name(f"key of {owner}", key, kind.__struct_fields__)
    try:
        return to_type(content, kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{owner}: {error}.") from error


def _check(arm: Description) -> None:
    if arm.bus not in FAMILIES:
        raise unknown_name("bus", arm.bus, FAMILIES)
    if len(set(ids := [joint.id for joint in arm.joints.values()])) < len(ids):
        raise ConfigError(f"Each joint needs an id of its own, not {ids}.")
    for name, joint in arm.joints.items():
        _check_joint(name, joint, arm.family)
    for key in _POSES:
        for name, value in (getattr(arm, key) or {}).items():
            if name not in arm.joints:
                raise unknown_name(f"joint of {key}", name, arm.joints)
            if isinstance(value, str):
                if arm.joints[name].full_turn:
                    raise ConfigError(f"{key}.{name} must be a number, since that joint has no stops.")
            elif math.isfinite(value):
                check_position(f"{key}.{name}", value, arm.joints[name].unit)
            else:
                raise ConfigError(f"{key}.{name} must be a number, not {value}.")


def _check_joint(name: str, joint: Joint, family: Family) -> None:
    joint.channel(name)  # It refuses NaN, zero and negative limits.
    if joint.sign not in (1, -1):
        raise ConfigError(f"The sign of '{name}' must be 1 or -1, not {joint.sign}.")
    if joint.offset is not None and (joint.gripper or not math.isfinite(joint.offset)):
        raise ConfigError(f"The offset of '{name}' must be a finite angle, and a gripper has none.")
    _check_units(name, joint)
    if joint.model not in family.models:
        raise unknown_name(f"model of {name}", joint.model, family.models)
    for key, value in joint.settings.items():
        if key not in family.settings:
            raise unknown_name(f"setting of {name}", key, family.settings)
        if value not in (values := family[key].values):
            allowed = (
                f"{values[0]} to {values[-1]}" if isinstance(values, range) else f"one of {list(values)}"
            )
            raise ConfigError(f"{key} of '{name}' must be {allowed}, not {value}.")


def _check_units(name: str, joint: Joint) -> None:
    if joint.travel is not None:
        require_positive(f"The travel of '{name}'", joint.travel)
    check_position(f"The range of '{name}'", joint.range, joint.unit)
    check_position(f"The offset of '{name}'", joint.offset)
    check_position(f"The travel of '{name}'", joint.travel)
    check_rates(f"'{name}'", joint.max_speed, joint.max_acceleration, joint.unit)
    if joint.range and joint.range[1] - joint.range[0] > MOST_RAD:
        log.warning(
            "The range of '%s', %g to %g radians, is over a turn. Is it in degrees?", name, *joint.range
        )


def least_ticks(joint: Joint) -> float:
    """The shortest sweep that is accepted. A gripper has no zero to move, so it may be opened only partly."""
    if joint.travel is None or joint.gripper or joint.full_turn:
        return _NUDGE_TICKS
    return max(_NUDGE_TICKS, _LEAST_SHARE * joint.travel / RAD_PER_TICK)


def check_sweep(name: str, joint: Joint, low: int, high: int, source: str) -> str | None:
    """Refuse a sweep from tick `low` to `high` that cannot be the joint's. A short one gives a warning.

    A joint's zero is the middle of its sweep, and its limits are the ends. A sweep that is too long lets
    commands go past a stop. One that is too short moves the zero by up to half of what it missed.
    """
    swept = (high - low) * RAD_PER_TICK
    found = f"In {source}, '{name}' sweeps {math.degrees(swept):.0f} degrees (ticks {low} to {high})"
    usual = f" of about {math.degrees(joint.travel):.0f}" if joint.travel else ""
    modified = f" If this joint is built differently, set joints.{name}.travel in radians." if usual else ""
    if high - low < least_ticks(joint):
        raise ConfigError(
            f"{found}, too little of its travel{usual}. Calibrate again, and move it to both stops.{modified}"
        )
    if joint.full_turn:
        return None
    if high - low >= WHOLE_ENCODER:
        raise ConfigError(
            f"{found}, the whole encoder, though it has stops. It crossed the encoder's wrap, so its angles "
            "are wrong and it could be driven into a stop. Calibrate again, starting with every joint in the "
            "middle of its range."
        )
    if joint.travel and swept > _MOST_SHARE * joint.travel:
        raise ConfigError(
            f"{found}, more than its travel{usual}, so it could be driven into a stop. Calibrate again."
            f"{modified}"
        )
    whole, share = joint.travel or 0.0, _FULL_SHARE
    if joint.travel is None and joint.range:
        whole, share = joint.range[1] - joint.range[0], _FULL_SHARE_OF_RANGE
    if joint.gripper or swept >= share * whole:
        return None
    return (
        f"{found} of about {math.degrees(whole):.0f}. If it missed a stop, its zero is off by up to "
        f"{math.degrees(whole - swept) / 2:.0f} degrees, and so are poses, a workspace and policies from "
        "other arms. Calibrate again, and move it to both stops."
    )
