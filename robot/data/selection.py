"""What each episode is, and which ones a filter keeps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from policyloop.robot.data.quality import FLAGS, Quality, assess
from policyloop.robot.data.reader import Dataset
from policyloop.robot.errors import ConfigError, StopReason, unknown_name

Terms = int | str | list[int | str] | None
ANY = "any"


@dataclass(frozen=True, slots=True)
class Traits:
    """None stands for what the dataset does not record."""

    success: bool | None
    stop_reason: str | None
    intervention: bool | None
    alarm: bool | None
    quality: Quality


class Criteria(Struct):
    """An episode is kept if it meets all that are not None. Within a list, one match is enough."""

    outcome: Terms = None
    intervention: bool | None = None
    alarm: bool | None = None
    flagged: Terms = None
    without: Terms = None
    episodes: Terms = None
    skip: Terms = None


def traits_of(dataset: Dataset, index: int) -> Traits:
    columns, result = dataset.columns(index), dataset.episodes[index].result or {}

    def ever(key: str) -> bool | None:
        return bool(columns[key].any()) if key in columns else None

    return Traits(
        result.get("success", ever("next.success")),
        result.get("stop_reason"),
        ever("intervention"),
        ever("trace.alarm"),
        assess(columns, result, dataset.info.fps),
    )


def select(dataset: Dataset, criteria: Criteria) -> tuple[list[int], list[str]]:
    """The episodes that meet `criteria`, and the flags that `any` passed over because they cannot be judged.

    Episodes left out by number are not read, so a damaged one can be skipped.
    """
    reasons, flags = [reason.value for reason in StopReason], [*FLAGS, ANY]
    for key, valid in [("outcome", reasons), ("flagged", flags), ("without", flags)]:
        for word in _words(getattr(criteria, key)):
            if word not in valid:
                raise unknown_name(f"value for {key}", word, valid)
    everything = range(len(dataset))
    numbers = set(everything if criteria.episodes is None else _numbers(criteria.episodes, len(dataset)))
    numbers -= set(_numbers(criteria.skip, len(dataset)))
    traits = {index: traits_of(dataset, index) for index in sorted(numbers)}
    unjudged = {flag for each in traits.values() for flag in each.quality.unjudged}
    is_any = ANY in _words(criteria.flagged) + _words(criteria.without)
    kept = [index for index, each in traits.items() if _meets(each, criteria)]
    return kept, [flag for flag in FLAGS if is_any and flag in unjudged]


def _meets(traits: Traits, criteria: Criteria) -> bool:
    # Lists and not generators, so that a criterion that cannot be judged is refused whatever the others say.
    outcomes = [_has_outcome(traits, word) for word in _words(criteria.outcome)]
    wanted = [_has_flag(traits.quality, word) for word in _words(criteria.flagged)]
    unwanted = [_has_flag(traits.quality, word) for word in _words(criteria.without)]
    events = [
        _known(getattr(traits, key), key) == getattr(criteria, key)
        for key in ("intervention", "alarm")
        if getattr(criteria, key) is not None
    ]
    return any(outcomes or [True]) and any(wanted or [True]) and not any(unwanted) and all(events)


def _has_outcome(traits: Traits, word: str) -> bool:
    if word in (StopReason.SUCCESS, StopReason.FAILURE):
        return bool(_known(traits.success, "outcome")) == (word == StopReason.SUCCESS)
    return _known(traits.stop_reason, "stop reason") == word


def _has_flag(quality: Quality, word: str) -> bool:
    if word in quality.unjudged:
        _known(None, f"the flag '{word}'")
    return bool(quality.flags) if word == ANY else word in quality.flags


def _known(value: object, what: str) -> object:
    if value is None:
        raise ConfigError(f"Cannot filter by {what}: this dataset holds no record of it.")
    return value


def _words(terms: Terms) -> list[str]:
    items: Sequence[int | str] = [] if terms is None else terms if isinstance(terms, list) else [terms]
    return [str(item).strip().lower() for item in items]


def _numbers(terms: Terms, total: int) -> Iterator[int]:
    for word in _words(terms):
        if not (match := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", word)):
            raise ConfigError(f"Cannot read the episode '{word}'. Write numbers and ranges, as in [0,3,5-9].")
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < total:
            raise ConfigError(f"There is no episode {word}: the dataset has {total}, numbered from 0.")
        yield from range(first, last + 1)
