"""What `run`, `eval`, `collect` and `demo` have in common: playing episodes into a run's folder."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from robot.cli.config import settings, to_plain, to_yaml
from robot.cli.display import console, episode_line, progress_bar, results_table
from robot.cli.interrupts import deferred_interrupts
from robot.cli.terminal import confirm, has_terminal, terminal_operator
from robot.cli.wiring import Ends, make_loop, open_ends
from robot.control.latency import to_ticks
from robot.control.loop import ControlLoop
from robot.data.playback import DatasetBackend
from robot.errors import ConfigError
from robot.evaluation.folder import DATASET, RESULTS, claim, open_log, require_usable, store_config
from robot.evaluation.results import Results
from robot.evaluation.runner import Runner, describe, needs_attendance
from robot.step import Step

log = logging.getLogger(__name__)


class _Keys(Struct):
    episodes: Annotated[int, Meta(ge=1)] | None
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    record: bool
    resume: bool
    confirm: bool


def choose_out(config: DictConfig, command: str) -> Path:
    """The folder that `out` names, or else a new one under runs/."""
    if config.out is not None:
        return Path(config.out)
    if config.get("resume"):
        raise ConfigError("resume=true needs out=, the folder of the run to carry on.")
    stem = f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(path for n in count(1) if not (path := Path(stem if n == 1 else f"{stem}-{n}")).exists())


def stored_config(config: DictConfig, out: Path) -> str:
    return to_yaml({**to_plain(config), "out": str(out)})


def run_command(config: DictConfig, command: str, scored: bool) -> None:
    out, keys = choose_out(config, command), settings(config, _Keys)
    require_usable(out, stored_config(config, out), keys.resume)
    with open_ends(config) as ends, make_loop(config, ends) as loop:
        if isinstance(ends.backend, DatasetBackend):
            from robot.cli.rehearse import compare_actions  # Matplotlib is slow to import.

            with claim(out, stored_config(config, out), resume=False):
                compare_actions(config, loop, ends.backend, out)
            return
        _require_operator(loop, scored)
        if not loop.backend.simulated:
            _announce(loop, ends, keys.confirm)
        # The virtual clock does not keep a person's pace, so it reads no keys.
        nobody = loop.clock.waits_for_replies
        with nullcontext(loop.operator) if nobody else terminal_operator(loop.pilot) as loop.operator:
            play(config, loop, out, scored, report=lambda results: _report(results, out))


def _require_operator(loop: ControlLoop, scored: bool) -> None:
    if loop.pilot is not None and loop.pilot.needs_keys:
        if loop.clock.waits_for_replies or not has_terminal():
            raise ConfigError("teleop=keyboard needs a terminal, and clock=wall.")
    elif scored and needs_attendance(loop.backend) and not has_terminal():
        raise ConfigError(
            "Someone must reset the scene and say how each episode went, and there is no terminal to ask on. "
            "Use one (ssh -t gives one), or use `policyloop run`, which scores nothing."
        )


def _announce(loop: ControlLoop, ends: Ends, ask: bool) -> None:
    if ends.stop is not None:
        console.print(f"To stop the arm from another terminal: touch {ends.stop.file}")
    if ask:
        confirm(
            f"'{loop.spec.name}' is about to move under '{loop.link.spec.name}', at "
            f"{loop.motion.speed_scale:.0%} speed. Is the area clear, and the power switch within reach?"
        )


def play(
    config: DictConfig,
    loop: ControlLoop,
    out: Path,
    scored: bool,
    report: Callable[[Results], None] = lambda results: None,
    on_step: Callable[[Step], None] = lambda step: None,
) -> Results:
    """Play the configured episodes. `report` is given whatever was finished, however the run ends."""
    keys = settings(config, _Keys)
    with (
        claim(out, stored_config(config, out), keys.resume),
        open_log(out, describe(loop), loop.spec, keys.record) as run_log,
    ):
        store_config(out, stored_config(config, out))  # Only now is a resume known to be accepted.
        results, brisk = run_log.results, scored and loop.clock.waits_for_replies
        try:
            with deferred_interrupts() as should_stop, progress_bar(visible=brisk) as progress:
                bar = progress.add_task(out.name, total=keys.episodes, completed=len(results.episodes))
                for episode in Runner(loop, run_log, scored, should_stop, on_step).play(
                    keys.seed, keys.episodes
                ):
                    progress.advance(bar)
                    if not brisk:
                        _say(episode_line(episode))
        finally:
            report(results)
    _warn_if_flattered(loop, results)
    return results


def _report(results: Results, out: Path) -> None:
    if results.episodes:
        _say(results_table({out.name: results}))
    _say(f"Results: {out / RESULTS}")
    if (out / DATASET).exists():
        _say(f"Dataset: {out / DATASET}")


def _say(text: object) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal, which must not hide why the run ended.
        console.print(text)


def _warn_if_flattered(loop: ControlLoop, results: Results) -> None:
    timing = results.summary.timing
    if timing is None or not loop.clock.waits_for_replies or loop.link.spec.privileged:
        return
    real_ms, rate_hz = timing.round_trip_ms, loop.backend.spec.rate_hz
    if to_ticks(int(real_ms) / 1000, rate_hz) > to_ticks(loop.latency.centre_ms / 1000, rate_hz):
        log.info(
            f"Note: a reply really took {real_ms:.0f} ms, more than the {loop.latency.centre_ms:g} ms "
            f"injected, so an arm would do worse than this. Count that with latency_ms={real_ms + 0.5:.0f}."
        )
