"""Whether datasets can be merged, and how the columns of each map onto those of the first."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from policyloop.robot.data.columns import (
    ACTION,
    COMMAND,
    DONE,
    EXTRAS,
    LATER_COLUMNS,
    REQUESTED,
    REWARD,
    STATE,
    SUCCESS,
    TERMINATED,
    TRUNCATED,
    UNCORRECTED,
)
from policyloop.robot.data.features import column_names, frame_size
from policyloop.robot.data.layout import MODALITY, Feature
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.slices import Part, read_parts
from policyloop.robot.errors import ConfigError, StopReason
from policyloop.robot.spec import Channel, RobotSpec, names

_CHANNEL_KINDS = {"state": STATE, "action": ACTION, "command": COMMAND}
_VIDEO_FORMAT = ("video.codec", "video.pix_fmt")
"""LeRobot joins episodes' videos without decoding them, so that one dataset needs one format."""
_DEPTH_FORMAT = ("depth_unit", "video.depth_min", "video.depth_max", "video.shift", "video.use_log")
_MOST_NAMED = 6

log = logging.getLogger(__name__)


class Alignment:
    """How `other` is written as a part of a dataset like `first`. Raises ConfigError if it cannot be."""

    def __init__(self, first: Dataset, other: Dataset) -> None:
        self._renamed = _renamed(first, other)
        self.sources = {self.key(key): key for key in other.info.features}
        """The other's key for each feature."""
        self._orders: dict[str, list[int]] = {}
        if other is first:
            return
        _require_fit(first, other, self.sources)
        for key, source in self.sources.items():
            wanted, found = _labels(first.info.features[key]), _labels(other.info.features[source])
            if wanted != found:
                self._orders[key] = [found.index(name) for name in wanted]
        self._require_same_parts(first, other)
        if first.info.robot_type != other.info.robot_type:
            log.warning(
                f"{other.root} calls its robot {other.info.robot_type}. Its columns fit, so it is merged "
                f"under the first dataset's name, {first.info.robot_type}."
            )

    def key(self, source: str) -> str:
        return self._renamed.get(source, source)

    def is_reordered(self, key: str) -> bool:
        return key in self._orders

    def apply(self, table: pa.Table) -> pa.Table:
        if self._renamed:
            table = table.rename_columns([self.key(key) for key in table.column_names])
        for key, order in self._orders.items():
            cells = table[key].combine_chunks().flatten()
            places = np.arange(len(table))[:, None] * len(order) + order
            column = pa.FixedSizeListArray.from_arrays(cells.take(places.ravel()), len(order))
            table = table.set_column(table.column_names.index(key), key, column)
        return table

    def _require_same_parts(self, first: Dataset, other: Dataset) -> None:
        """The copy has one `meta/modality.json`, which must be true of every episode."""
        if not any((each.root / MODALITY).exists() for each in (first, other)):
            return
        ours, theirs = read_parts(first.root, first.info), read_parts(other.root, other.info)
        found = []
        for role in ours:
            one = {name: _described(first, part, part.key) for name, part in ours[role].items()}
            two = {name: _described(other, part, self.key(part.key)) for name, part in theirs[role].items()}
            if not (one and two):  # Silence contradicts only a part that is not absolute.
                parts = ours[role] | theirs[role]
                names_at_stake = [name for name, part in parts.items() if not part.is_absolute]
                if any(self.is_reordered(self.key(part.key)) for part in theirs[role].values()):
                    found.append(
                        f"{role}: only the second has parts, in another order of columns. Name it first"
                    )
            else:
                names_at_stake = list(one | two)
            found += [
                f"{role}.{name}: {one.get(name, 'not stated')} against {two.get(name, 'not stated')}"
                for name in names_at_stake
                if one.get(name) != two.get(name)
            ]
        if found:
            lines = "\n  ".join(found)
            raise ConfigError(
                f"Cannot merge {first.root} and {other.root}, whose {MODALITY} differ:\n  {lines}"
            )


def _described(dataset: Dataset, part: Part, key: str) -> str:
    """A part by the names of its columns, if they have names, since a merge matches them so."""
    feature = dataset.info.features.get(part.key)
    labels = _labels(feature) if feature else []
    named = sorted(label for place, label in enumerate(labels) if place in part.places)
    columns = (
        ", ".join(named) if len(named) == len(part.places) else f"{part.places.start}:{part.places.stop}"
    )
    rotation = f", {part.rotation}" if part.rotation else ""
    return f"{key}[{columns}] ({'absolute' if part.is_absolute else 'not absolute'}{rotation})"


def declare_later_columns(dataset: Dataset, among: Iterable[Dataset]) -> Dataset:
    """A recording from an earlier release, as if it had the columns of the newer ones that it is `among`."""
    lacking = {
        key: other.info.features[key]
        for other in among
        for key in LATER_COLUMNS
        if dataset.is_ours
        and other.is_ours
        and key in other.info.features
        and key not in dataset.info.features
    }
    if not lacking:
        return dataset
    log.warning(
        f"{dataset.root} was recorded without {', '.join(lacking)}. In the copy its rewards are 0, it has no "
        "extras, its actions count as uncorrected, and an episode's outcome says whether it terminated."
    )
    widened = copy.copy(dataset)
    widened.info = replace(dataset.info, features=dataset.info.features | lacking)
    return widened


def fill_later_columns(table: pa.Table, dataset: Dataset, index: int) -> pa.Table:
    """An episode's table, with the columns that `declare_later_columns` added."""
    lacking = [key for key in LATER_COLUMNS if key in dataset.info.features and key not in table.column_names]
    if not dataset.is_ours or not lacking:
        return table
    is_last, result = table[DONE].to_numpy(), dataset.episodes[index].result or {}
    is_decided = table[SUCCESS][-1].as_py() or result.get("stop_reason") == StopReason.FAILURE
    values = {
        REWARD: np.zeros(len(table), np.float32),
        TERMINATED: is_last & is_decided,
        TRUNCATED: is_last & (not is_decided),
        EXTRAS: ["{}"] * len(table),
    }
    for key in lacking:
        table = table.append_column(key, table[REQUESTED] if key == UNCORRECTED else pa.array(values[key]))
    return table


def common_spec(datasets: Sequence[Dataset]) -> RobotSpec:
    """The robot of datasets that fit. Their limits may differ, and the widest are kept."""
    channels: dict[str, Any] = {}
    for kind in _CHANNEL_KINDS:
        by_name = [{channel.name: channel for channel in getattr(each.spec, kind)} for each in datasets]
        channels[kind] = tuple(_widest([each[name] for each in by_name]) for name in by_name[0])
    return replace(datasets[0].spec, **channels)


def _renamed(first: Dataset, other: Dataset) -> dict[str, str]:
    """The first's key for each feature that the other has under another, such as `actions` for `action`."""
    pairs = [
        (theirs[0], ours[0])
        for ours, theirs in zip(first.vectors, other.vectors, strict=True)
        if len(ours) == len(theirs) == 1
    ]
    for named, others in zip(first.keys, other.keys, strict=True):
        pairs += [(others[name], key) for name, key in named.items() if name in others]
    return {
        old: new for old, new in pairs if old not in first.info.features and new not in other.info.features
    }


def _labels(feature: Feature) -> list[str]:
    """The name of each number in a vector, if they all have one."""
    if feature.is_camera or len(feature.shape) != 1 or feature.shape == (1,):
        return []
    try:
        return column_names(feature)
    except ValueError:
        return [str(feature.names)]  # These fit only the very same names.


def _require_fit(first: Dataset, other: Dataset, sources: dict[str, str]) -> None:
    ours = _traits(first, first.info.features, first)
    theirs = _traits(other, {key: other.info.features[source] for key, source in sources.items()}, first)
    found = [
        f"{name}: {ours[name]} against {theirs[name]}"
        for name in ours
        if theirs.get(name, ours[name]) != ours[name]
    ]
    keys = list(first.info.features), list(sources)
    for label, (one, two) in (("first", keys), ("second", keys[::-1])):
        if extra := [key for key in one if key not in two]:
            found.append(f"only the {label} has {', '.join(extra)}")
    if found:
        rest = [f"and {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else []
        lines = "\n  ".join(found[:_MOST_NAMED] + rest)
        raise ConfigError(f"Cannot merge {first.root} and {other.root}, which differ:\n  {lines}")


def _traits(dataset: Dataset, features: dict[str, Feature], first: Dataset) -> dict[str, object]:
    """What must agree. Whatever has names is put in one order, since the datasets' orders may differ."""
    traits: dict[str, object] = {"rate": f"{dataset.info.fps:g} Hz"}
    traits["units"] = "known" if dataset.is_ours else "unknown"
    if dataset.is_ours:
        spec = dataset.spec
        traits["action kind"] = spec.action_kind
        for kind in _CHANNEL_KINDS:
            order = names(getattr(first.spec, kind)) + names(getattr(spec, kind))
            channels = sorted(getattr(spec, kind), key=lambda channel: order.index(channel.name))
            traits[f"{kind} channels"] = names(channels)
            traits[f"{kind} units"] = [channel.unit for channel in channels]
        traits |= {f"unit of {sensor.name}": sensor.unit for sensor in spec.sensors}
    for key, feature in features.items():
        shape = frame_size(key, feature) if feature.is_camera else feature.shape
        traits[key] = f"{'depth ' if feature.is_depth else ''}{feature.dtype} {list(shape)}"
        is_single = feature.shape == (1,) and key in (*dataset.vectors.state, *dataset.vectors.action)
        if is_single or (len(feature.shape) > 1 and not feature.is_camera):
            traits[f"names in {key}"] = feature.names
        else:
            traits[f"names in {key}"] = sorted(_labels(feature))
        for name in _VIDEO_FORMAT:
            if feature.details.get(name) is not None:
                traits[f"{name} of {key}"] = feature.details[name]
        if feature.is_depth:
            traits |= {f"{name} of {key}": feature.details.get(name) for name in _DEPTH_FORMAT}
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
