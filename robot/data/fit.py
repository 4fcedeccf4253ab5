"""Whether datasets can be merged, and the robot that the merged one describes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from policyloop.robot.data.columns import ACTION, COMMAND, STATE
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Channel, RobotSpec, names

_CHANNEL_KINDS = ("state", "action", "command")
_MOST_NAMED = 6


def common_spec(datasets: Sequence[Dataset]) -> RobotSpec:
    """Limits may differ, as between two calibrations, and the widest are kept. All else must agree."""
    first, *others = datasets
    for other in others:
        _require_fit(first, other)
    channels: dict[str, Any] = {
        kind: tuple(map(_widest, zip(*(getattr(each.spec, kind) for each in datasets), strict=True)))
        for kind in _CHANNEL_KINDS
    }
    return replace(first.spec, **channels)


def _require_fit(first: Dataset, other: Dataset) -> None:
    ours, theirs = _traits(first), _traits(other)
    found = [
        f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
    for label, one, two in [("first", first, other), ("second", other, first)]:
        if extra := [key for key in one.info.features if key not in two.info.features]:
            found.append(f"only the {label} has {', '.join(extra)}")
    if found:
        rest = [f"and {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else []
        lines = "\n  ".join(found[:_MOST_NAMED] + rest)
        raise ConfigError(f"Cannot merge {first.root} and {other.root}, which differ:\n  {lines}")


def _traits(dataset: Dataset) -> dict[str, object]:
    spec = dataset.spec
    traits: dict[str, object] = {"robot": spec.name, "rate": f"{spec.rate_hz:g} Hz"}
    traits["action kind"] = spec.action_kind
    for kind in _CHANNEL_KINDS:
        if channels := getattr(spec, kind):
            traits[f"{kind} channels"] = names(channels)
            traits[f"{kind} units"] = [channel.unit for channel in channels]
    for key, feature in dataset.info.features.items():
        traits[key] = f"{feature.dtype} {list(feature.shape)}"
        if key not in (STATE, ACTION, COMMAND) and not feature.is_camera:
            traits[f"names in {key}"] = feature.names
        # LeRobot joins episodes' videos without decoding them, so that one dataset needs one format.
        for name in ("video.codec", "video.pix_fmt"):
            if feature.info and name in feature.info:
                traits[f"{name} of {key}"] = feature.info[name]
    return traits


def _widest(same: Sequence[Channel]) -> Channel:
    def bound(name: str, pick: Callable[[Iterable[float]], float]) -> float | None:
        values = [getattr(channel, name) for channel in same]
        return None if None in values else pick(values)

    return replace(
        same[0],
        low=bound("low", min),
        high=bound("high", max),
        max_speed=bound("max_speed", max),
        max_acceleration=bound("max_acceleration", max),
        sweep=same[0].sweep if len({channel.sweep for channel in same}) == 1 else None,
    )
