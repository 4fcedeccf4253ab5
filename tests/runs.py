"""Run folders whose every tick is known, written by the real recorder."""

import numpy as np
from msgspec.structs import replace

from policyloop import Camera, Observation, Step
from policyloop.robot.control.result import EpisodeResult, Tally
from policyloop.robot.errors import StopReason
from policyloop.robot.evaluation.folder import open_log, store_config
from policyloop.robot.evaluation.results import Setup
from tests.fakes import SPEC

SETUP = Setup(
    policyloop="0",
    robot="point",
    policy="planned",
    fingerprint="f00d",
    strategy="async",
    horizon=8,
    clock="virtual",
    monitored=False,
    chunk_rows=10,
)
FILMED = replace(SPEC, cameras=(Camera("small", 32, 64), Camera("large", 240, 320)))
"""A camera for each of the two kinds of video."""


def ended(seed=0, reason="success", **fields):
    return EpisodeResult(seed=seed, success=reason == "success", stop_reason=StopReason(reason), **fields)


def picture(tick, camera):
    """Eight stripes that spell the tick in binary."""
    stripes = np.repeat(255 * np.unpackbits(np.uint8(tick)), camera.width // 8)
    return np.broadcast_to(stripes[None, :, None], (camera.height, camera.width, 3)).copy()


def tick_shown(image):
    stripes = image[len(image) * 3 // 4, ((np.arange(8) + 0.5) * image.shape[1] / 8).astype(int), 0]
    return int(np.packbits(stripes > 127)[0])


def steps(count, spec=FILMED, alarm=None):
    """Requests at ticks 0 and 20 are answered 2 ticks later. An alarm at tick 20 stalls the arm meanwhile."""
    for tick in range(count):
        state = np.array([tick / 100, -tick / 100, 0.5])
        images = {camera.name: picture(tick, camera) for camera in spec.cameras}
        stalled = tick < 2 or (bool(alarm) and 20 <= tick < 22)
        clipped = tick == 5
        yield Step(
            tick=tick,
            observation=Observation(state, images, 1 + tick * 33_000_000),
            requested=state + np.array([0.01, 0.01 + clipped, 0]),
            sent=state + np.array([0.01, 0.01, 0]),
            chunk=-1 if stalled else int(tick >= 22),
            row=-1 if stalled else (tick - 2) % 20,
            monitor_score=(2.0 if tick == 20 else 0.1) if alarm else np.nan,
            monitor_threshold=1.0 if alarm else np.nan,
            asked=tick in (0, 20),
            stalled=stalled,
            clipped=clipped,
            alarm=bool(alarm) and tick == 20,
        )


def write_run(root, episodes, spec=None, faults=(), redone=(), **setup):
    """With a `spec`, episodes are recorded for their `ticks`, with an alarm if they have `alarm_causes`."""
    store_config(root, "latency_ms: 50\n")
    with open_log(root, replace(SETUP, **setup), spec, record=spec is not None) as log:
        if spec is None:
            log.results.episodes += episodes[:-1]
        for episode in episodes if spec else episodes[-1:]:
            if spec:
                _record(log.recorder, episode, spec)
            log.add(episode)
        for episode in faults:
            log.add_fault(episode)
        for episode in redone:
            log.drop(episode)
    return root


def _record(recorder, episode, spec):
    count, episode.ticks, tally = episode.ticks, 0, Tally(episode, spec)
    recorder.begin(episode.instruction)
    for step in steps(count, spec, episode.alarm_causes):
        tally.add(step)
        recorder.add(step)
