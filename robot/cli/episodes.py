"""What `run`, `eval`, `collect` and `demo` have in common: playing episodes into a run's folder."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from omegaconf import DictConfig

from policyloop.robot.cli.display import console, episode_line, progress_bar, results_table
from policyloop.robot.cli.terminal import confirm, has_terminal, terminal_operator
from policyloop.robot.config.compose import settings
from policyloop.robot.config.wiring import Devices, make_loop, open_devices
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.data.playback import DatasetBackend
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import (
    DATASET,
    RESULTS,
    claim,
    open_log,
    require_usable,
    store_config,
)
from policyloop.robot.evaluation.results import Results
from policyloop.robot.evaluation.runner import Runner, needs_attendance, preview
from policyloop.robot.evaluation.runs import RunKeys, choose_out, stored_config
from policyloop.robot.interrupts import deferred_interrupts
from policyloop.robot.step import Step

log = logging.getLogger(__name__)
Watcher = Callable[[Path, Results], None]
"""Is given a run's folder and its results, once it is open and after each episode."""


def run_command(config: DictConfig, command: str, scored: bool) -> None:
    out, keys = choose_out(config, command), settings(config, RunKeys)
    require_usable(out, stored_config(config, out), keys.resume)
    with open_devices(config) as ends, make_loop(config, ends) as loop:
        if isinstance(ends.backend, DatasetBackend):
            from policyloop.robot.cli.rehearse import compare_actions  # Matplotlib is slow to import.

            with claim(out, stored_config(config, out), resume=False):
                compare_actions(config, loop, ends.backend, out)
            return
        require_operator(loop, scored)
        with attend(loop, ends, keys.confirm):
            play(config, loop, out, scored, report=lambda results: report_run(results, out))


@contextmanager
def attend(
    loop: ControlLoop, ends: Devices, ask: bool, milestones: Sequence[str] = (), driver: str = ""
) -> Iterator[None]:
    """Ask before an arm moves, and give the loop the operator's keys."""
    if not loop.backend.simulated:
        _announce(loop, ends, ask, driver or f"'{loop.link.spec.name}'")
    # The virtual clock does not keep a person's pace, so it reads no keys.
    nobody = loop.clock.is_virtual
    with (
        nullcontext(loop.operator)
        if nobody
        else terminal_operator(loop.teleoperator, milestones) as loop.operator
    ):
        yield


def require_operator(loop: ControlLoop, scored: bool) -> None:
    if loop.teleoperator is not None and loop.teleoperator.needs_keys:
        if loop.clock.is_virtual or not has_terminal():
            raise ConfigError("teleop=keyboard needs a terminal, and clock=wall.")
    elif scored and needs_attendance(loop.backend) and not has_terminal():
        raise ConfigError(
            "Someone must reset the scene and say how each episode went, and there is no terminal to ask on. "
            "Use one (ssh -t gives one), or use `policyloop run`, which scores nothing."
        )


def _announce(loop: ControlLoop, ends: Devices, ask: bool, driver: str) -> None:
    if ends.stop is not None:
        console.print(f"To stop the arm from another terminal: touch {ends.stop.file}")
    if ask:
        confirm(
            f"'{loop.spec.name}' is about to move under {driver}, at "
            f"{loop.robot.motion.speed_scale:.0%} speed. "
            "Is the area clear, and the power switch within reach?"
        )


def play(
    config: DictConfig,
    loop: ControlLoop,
    out: Path,
    scored: bool,
    report: Callable[[Results], None] = lambda results: None,
    on_step: Callable[[Step], None] = lambda step: None,
    watch: Watcher | None = None,
) -> Results:
    """Play the configured episodes. `report` is given whatever was finished, however the run ends.

    With `watch`, showing the progress is left to it.
    """
    keys = settings(config, RunKeys)
    shown = preview(loop, keys.record)
    with (
        claim(out, stored_config(config, out), keys.resume),
        open_log(out, shown.setup, loop.spec, keys.record) as run_log,
    ):
        store_config(out, stored_config(config, out))  # Only now is a resume known to be accepted.
        results, brisk = run_log.results, scored and loop.clock.is_virtual
        if watch:
            watch(out, results)
        try:
            # It parks at once, not after standing still while the dataset is closed.
            with (
                loop.robot,
                deferred_interrupts() as should_stop,
                progress_bar(brisk and not watch) as progress,
            ):
                bar = progress.add_task(out.name, total=keys.episodes, completed=len(results.episodes))
                for episode in Runner(loop, run_log, scored, should_stop, on_step).play(
                    keys.seed, keys.episodes
                ):
                    progress.advance(bar)
                    if watch:
                        watch(out, results)
                    elif not brisk:
                        say(episode_line(episode))
        finally:
            report(results)
    if not watch and (note := shown.latency_warning(results)):
        log.info(note)
    return results


def report_run(results: Results, out: Path) -> None:
    if results.episodes:
        say(results_table({out.name: results}))
    say(f"Results: {out / RESULTS}")
    if (out / DATASET).exists():
        say(f"Dataset: {out / DATASET}")
    offer_report(out)


def offer_report(out: Path) -> None:
    say(f"Report: policyloop report {shlex.quote(str(out))}")


def say(text: object) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal, which must not hide why the run ended.
        console.print(text)
