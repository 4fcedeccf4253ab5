"""Judging a monitor on a recording, calm and with seeded edits: the study that writes `monitor.json`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import build, is_given, settings, to_plain
from policyloop.robot.control.monitors import Finding, Monitor, Scene, Verdict
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.alarms import (
    AlarmReport,
    Detection,
    EpisodeAlarms,
    Share,
    find_alarms,
    report_alarms,
)
from policyloop.robot.evaluation.folder import claim, require_usable, store_config
from policyloop.robot.evaluation.held_out import warn_if_fitted_on
from policyloop.robot.evaluation.replay import (
    Recording,
    attached,
    choose_episodes,
    plays_recording,
    recordings,
    warn_of_unused_keys,
)
from policyloop.robot.evaluation.runs import Frontend, stored_config
from policyloop.robot.evaluation.studies import contact_sheet
from policyloop.robot.evaluation.studies.contact_sheet import Example
from policyloop.robot.evaluation.studies.edits import EditSettings, Kind, PlannedEdit, plan_edit
from policyloop.robot.files import write_json

log = logging.getLogger(__name__)
FORMAT = 1


class EditedReplay(Struct):
    kind: Kind
    episode: int
    tick: int
    camera: str
    shift: tuple[int, int] | None
    gain: float | None
    delay: int | None
    """The ticks to the first alarm, if that came within the window."""
    calm_delay: int | None
    """The same in the calm replay, where it is chance."""
    new_alarm: int | None
    """For the light: the tick of the first alarm that is not within a window of one in the calm replay."""


class EditScore(Struct):
    kind: Kind
    flagged: Share
    median_delay: float | None
    by_chance: Share
    """The calm replay's alarms in the same windows."""
    new_alarm: Share | None
    """For the light: the episodes that it gave an alarm, however much later."""


class MonitorStudy(Struct, kw_only=True):
    format: int = FORMAT
    dataset: str
    design: EditSettings
    edits: list[EditScore]
    recorded: AlarmReport
    """The episodes without edits."""
    replays: list[EditedReplay]


class _Keys(Struct):
    episodes: Annotated[int, Meta(ge=1)] | None
    seed: Annotated[int, Meta(ge=0)]
    max_ticks: Annotated[int, Meta(ge=1)] | None
    window: Annotated[int, Meta(ge=0)]
    resume: bool


def study_monitor(config: DictConfig, out: Path, frontend: Frontend) -> MonitorStudy:
    """It also writes the contact sheet `monitor.png`, if any episode could be edited."""
    if not plays_recording(config):
        raise ConfigError("`study monitor` replays a recording. Add backend=dataset backend.path=RECORDING.")
    if config.monitor is None:
        raise ConfigError("Name the monitor to judge, such as monitor=latent monitor.path=FOLDER.")
    if not is_given(config, "episodes"):
        config.episodes = None
    keys, design = settings(config, _Keys), settings(config.edits, EditSettings)
    require_usable(out, stored_config(config, out), keys.resume)
    warn_of_unused_keys(config)
    backend = build(config.backend)
    design.require_fit(backend.spec)
    chosen = choose_episodes(backend.dataset, keys.seed, keys.episodes)
    # Edits go to a monitor of their own, so that they cannot sway what the other says of the recording.
    calm_monitor, edited_monitor = (attached(build(config.monitor), backend.spec) for _ in range(2))
    warn_if_fitted_on(to_plain(config.monitor), backend.dataset, chosen)
    examiner = _Examiner(edited_monitor, design, keys.window)
    episodes = []
    with claim(out, stored_config(config, out), keys.resume), frontend.progress_bar() as progress:
        store_config(out, stored_config(config, out))
        played = recordings(backend, chosen, keys.max_ticks)
        for recording in progress.track(played, total=len(chosen), description="episodes"):
            recording.keep_frames()
            episodes.append(find_alarms(calm_monitor, recording))
            examiner.try_edits(recording, episodes[-1])
        study = MonitorStudy(
            dataset=str(backend.dataset.root),
            design=design,
            edits=[_score(kind, [each for each in examiner.replays if each.kind is kind]) for kind in Kind],
            recorded=report_alarms(episodes, backend.spec.rate_hz, keys.window),
            replays=examiner.replays,
        )
        write_json(out / "monitor.json", study)
        if study.replays:
            contact_sheet.draw(examiner.examples, out / "monitor.png")
    _warn_of_gaps(study)
    return study


class _Examiner:
    """Replays each calm episode once for each kind of edit, and keeps a few examples."""

    def __init__(self, monitor: Monitor, design: EditSettings, window: int) -> None:
        self._monitor, self._design, self._window = monitor, design, window
        self.replays: list[EditedReplay] = []
        self.examples: dict[Kind, list[Example]] = {kind: [] for kind in Kind}

    def try_edits(self, recording: Recording, calm: EpisodeAlarms) -> None:
        for kind in Kind if calm.is_calm else ():
            if (edit := plan_edit(kind, recording, self._design, self._window)) is not None:
                self._replay(recording, edit, calm)

    def _replay(self, recording: Recording, edit: PlannedEdit, calm: EpisodeAlarms) -> None:
        delay = new_alarm = shown = None
        window, is_light = self._window, edit.kind is Kind.LIGHT
        # It starts from the first tick, since not every monitor can be copied at the edit's.
        for scene, finding in recording.replay(self._monitor, edit.apply):
            if (age := scene.tick - edit.tick) < 0:
                continue
            shown = shown or (scene, finding)
            if finding.verdict is not Verdict.CONTINUE:
                if delay is None and age <= window:
                    delay, shown = age, (scene, finding)
                if is_light and all(abs(alarm.tick - scene.tick) > window for alarm in calm.alarms):
                    new_alarm, shown = scene.tick, (scene, finding)
            if new_alarm is not None if is_light else delay is not None or age == window:
                break
        assert shown is not None, "An edit begins at a tick that the monitor sees."
        replay = EditedReplay(
            kind=edit.kind,
            episode=recording.index,
            tick=edit.tick,
            camera=edit.camera,
            shift=edit.shift,
            gain=edit.gain,
            delay=delay,
            calm_delay=calm.delay(edit.tick, window),
            new_alarm=new_alarm,
        )
        self.replays.append(replay)
        self._keep_example(replay, recording, *shown)

    def _keep_example(
        self, replay: EditedReplay, recording: Recording, scene: Scene, finding: Finding
    ) -> None:
        """The first few are kept. If the monitor got all of those right, its first mistake takes a place."""
        is_alarm = finding.verdict is not Verdict.CONTINUE
        is_wrong, row = is_alarm == (replay.kind is Kind.LIGHT), self.examples[replay.kind]
        if len(row) == contact_sheet.COLUMNS:
            if not is_wrong or any(example.is_wrong for example in row):
                return
            row.pop()
        example = Example(
            place=f"episode {replay.episode}, tick {scene.tick}, {replay.camera}",
            change=_describe(replay),
            outcome=f"alarm at tick +{scene.tick - replay.tick}" if is_alarm else "no alarm",
            is_wrong=is_wrong,
            recorded=recording.images(scene.tick)[replay.camera],
            edited=scene.observation.images[replay.camera],
            surprise=(finding.surprise or {}).get(replay.camera),
        )
        row.append(example)


def _describe(replay: EditedReplay) -> str:
    if replay.shift is not None:
        across, down = replay.shift
        sideways, upright = "left" if across < 0 else "right", "up" if down < 0 else "down"
        return f"{abs(across)} px {sideways}, {abs(down)} px {upright}"
    return "covered" if replay.gain is None else f"brightness {replay.gain - 1:+.0%}"


def _score(kind: Kind, replays: Sequence[EditedReplay]) -> EditScore:
    detection = Detection.of([replay.delay for replay in replays])
    return EditScore(
        kind=kind,
        flagged=detection.flagged,
        median_delay=detection.median_delay,
        by_chance=Share.of(replay.calm_delay is not None for replay in replays),
        new_alarm=Share.of(each.new_alarm is not None for each in replays) if kind is Kind.LIGHT else None,
    )


def _warn_of_gaps(study: MonitorStudy) -> None:
    calm = study.recorded.calm.with_alarm.total
    edited = {score.kind: score.flagged.total for score in study.edits}
    if not calm:
        log.warning("Each episode failed or was disturbed, so none was edited. Edits need calm episodes.")
    if short := calm - edited[Kind.BUMP]:
        log.warning(
            f"{short} of {calm} calm episodes are too short to edit with window={study.recorded.window}."
        )
    if blank := edited[Kind.BUMP] - edited[Kind.OBJECT]:
        log.warning(f"No object was found in {blank} episodes. Say where it is with edits.object_box.")
