"""What `dataset info` prints."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from rich.table import Table

from policyloop.robot.cli.display import console
from policyloop.robot.data.quality import FLAGS
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.selection import Traits, traits_of
from policyloop.robot.spec import Channel

MOST_ROWS = 30
MOST_TASKS = 5


def describe(dataset: Dataset, indices: Sequence[int]) -> None:
    traits = {index: traits_of(dataset, index) for index in indices}
    summary = Table.grid(padding=(0, 2))
    summary.add_column(no_wrap=True)
    summary.add_column(overflow="fold")
    for label, text in (_contents(dataset, indices) | _verdicts(traits)).items():
        if text:
            summary.add_row(label, text)
    console.print(summary)
    if indices:
        console.print(_episode_table(dataset, traits))


def ranges(numbers: Sequence[int]) -> str:
    """Increasing numbers as `episodes=` takes them: 0,3,5-9."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _contents(dataset: Dataset, indices: Sequence[int]) -> dict[str, str]:
    spec, episodes = dataset.spec, [dataset.episodes[index] for index in indices]
    frames = sum(episode.length for episode in episodes)
    chosen = f"{len(episodes)} of " if len(episodes) < len(dataset) else ""
    tasks = [f"{task} ({n})" for task, n in Counter(each.instruction for each in episodes).most_common()]
    more = [f"and {len(tasks) - MOST_TASKS} more"] if len(tasks) > MOST_TASKS else []
    kind = f", as {spec.action_kind}" if dataset.is_ours else ""
    return {
        "dataset": f"{dataset.root}, LeRobot {dataset.info.codebase_version}",
        "robot": f"{spec.name} at {spec.rate_hz:g} Hz",
        "episodes": f"{chosen}{len(dataset)}, with {frames} frames ({frames / spec.rate_hz:.1f} s)",
        "state": _channels(spec.state),
        "action": _channels(spec.action) + kind,
        "cameras": ", ".join(f"{each.name} {each.width} x {each.height}" for each in spec.cameras),
        "tasks": "\n".join(tasks[:MOST_TASKS] + more),
    }


def _channels(channels: Sequence[Channel]) -> str:
    runs = groupby(channels, lambda channel: channel.unit)
    return ", ".join(f"{', '.join(channel.name for channel in run)} ({unit})" for unit, run in runs)


def _verdicts(traits: dict[int, Traits]) -> dict[str, str]:
    def listed(numbers: Sequence[int]) -> str:
        return f"{len(numbers)} [{ranges(numbers)}]" if numbers else "none"

    lines = {
        "outcomes": ", ".join(f"{n} {word}" for word, n in Counter(map(_outcome, traits.values())).items())
    }
    for key in ("intervention", "alarm"):
        is_known = all(getattr(each, key) is not None for each in traits.values())
        numbers = [index for index, each in traits.items() if getattr(each, key)]
        lines[f"with an {key}"] = listed(numbers) if is_known else "not recorded"
    flagged = {flag: [i for i, each in traits.items() if flag in each.quality.flags] for flag in FLAGS}
    lines["flagged"] = "\n".join(f"{flag}: {listed(ids)}" for flag, ids in flagged.items() if ids) or "none"
    unjudged = {flag for each in traits.values() for flag in each.quality.unjudged}
    return lines | {"cannot be judged": ", ".join(flag for flag in FLAGS if flag in unjudged)}


def _outcome(traits: Traits) -> str:
    return traits.stop_reason or {True: "success", False: "failure", None: "unknown"}[traits.success]


def _episode_table(dataset: Dataset, traits: dict[int, Traits]) -> Table:
    table = Table("episode", "seed", "frames", "outcome", "flags", caption_justify="left")
    for index, each in list(traits.items())[:MOST_ROWS]:
        episode = dataset.episodes[index]
        flags = "\n".join(f"{flag}: {evidence}" for flag, evidence in each.quality.flags.items())
        seed = (episode.result or {}).get("seed", "-")
        table.add_row(str(index), str(seed), str(episode.length), _outcome(each), flags)
    if len(traits) > MOST_ROWS:
        table.caption = f"The first {MOST_ROWS}. Choose others with episodes= or flagged=any."
    return table
