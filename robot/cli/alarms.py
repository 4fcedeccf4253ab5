"""How `eval` and `study` print a monitor's alarms on a recording."""

from collections import defaultdict

from rich.table import Table

from policyloop.robot.cli.dataset import ranges
from policyloop.robot.cli.display import console
from policyloop.robot.evaluation.alarms import AlarmRate, AlarmReport, FailureDetection

_MOST_EPISODES, _MOST_TIMES, _MOST_NOTICES = 20, 4, 3


def show_summary(report: AlarmReport) -> None:
    rows = _rate_rows("calm episodes", report.calm) if report.calm.with_alarm.total else {}
    if report.overall != report.calm:
        rows = _rate_rows("all episodes", report.overall) | rows
    if report.disturbances.flagged.total:
        rows[f"recorded disturbances flagged within {report.window} ticks"] = str(report.disturbances.flagged)
        rows["their median delay"] = ticks(report.disturbances.median_delay)
    if report.failures is not None:
        rows |= _failure_rows(report.failures)
    caption = "Brackets hold 95% intervals. A calm episode has no recorded disturbance, failure or takeover."
    table = Table(title="As recorded", show_header=False, caption=caption, caption_justify="left")
    for row in rows.items():
        table.add_row(*row)
    console.print(table)
    _show_notices(report)


def show_alarms(report: AlarmReport) -> None:
    """When and why, for each episode that had an alarm."""
    alarmed = [episode for episode in report.episodes if episode.alarms]
    if not alarmed:
        return
    table = Table("episode", "alarms", "at tick", "the first one", caption_justify="left")
    for episode in alarmed[:_MOST_EPISODES]:
        first, count = episode.alarms[0], len(episode.alarms)
        times = [str(alarm.tick) for alarm in episode.alarms[:_MOST_TIMES]] + ["..."] * (count > _MOST_TIMES)
        why = f"{first.tick / report.rate_hz:.1f} s, {first.verdict}" + f": {first.cause}" * bool(first.cause)
        table.add_row(str(episode.episode), str(count), ", ".join(times), why)
    if len(alarmed) > _MOST_EPISODES:
        table.caption = f"The first {_MOST_EPISODES} of {len(alarmed)} episodes with an alarm."
    console.print(table)


def ticks(count: float | None) -> str:
    return "-" if count is None else f"{count:g} {'tick' if count == 1 else 'ticks'}"


def _rate_rows(episodes: str, rate: AlarmRate) -> dict[str, str]:
    per_minute = "-" if rate.per_minute is None else f"{rate.per_minute:.2f}"
    return {
        f"{episodes} with an alarm": str(rate.with_alarm),
        f"alarms a minute in {episodes}": f"{per_minute} ({rate.alarms} in {rate.minutes:.2f} min)",
    }


def _failure_rows(found: FailureDetection) -> dict[str, str]:
    first = ticks(found.median_first_tick)
    if found.median_first_share is not None:
        first += f", {found.median_first_share:.0%} of the episode"
    return {
        "failures flagged": str(found.failures_flagged),
        "successes flagged": str(found.successes_flagged),
        "balanced accuracy": f"{found.balanced_accuracy:.2f} ({found.ci95[0]:.2f}-{found.ci95[1]:.2f})",
        "median first alarm in a failure": first,
        "failures flagged before the longest success ended": str(found.flagged_early),
    }


def _show_notices(report: AlarmReport) -> None:
    notices = defaultdict(list)
    for episode in report.episodes:
        if episode.notice:
            notices[episode.notice].append(episode.episode)
    for notice, episodes in list(notices.items())[:_MOST_NOTICES]:
        console.print(f"The monitor's remark in episodes [{ranges(episodes)}]: {notice}")
    if len(notices) > _MOST_NOTICES:
        console.print(f"The results hold {len(notices) - _MOST_NOTICES} more remarks.")
