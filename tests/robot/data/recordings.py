"""Episodes whose every number follows from their index, so that any process can check a dataset.

As a program, `recordings.py ROOT` records them until it is killed, and prints how many are stored.
"""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

from policyloop import Camera, Channel, Observation, RecordingFault, RobotSpec, Step
from policyloop.robot.data.columns import RowFormat
from policyloop.robot.data.reader import Dataset
from policyloop.robot.data.recorder import Recorder
from policyloop.robot.data.writer import Writer, claim


def make_spec(cameras=(("front", 96, 96), ("wrist", 48, 64)), **changes):
    joints = (Channel("shoulder_pan", low=-2, high=2), Channel("elbow"), Channel("gripper", "opening"))
    fields = {"name": "arm", "rate_hz": 30, "state": joints, "action": joints}
    return RobotSpec(**fields | changes, cameras=tuple(Camera(*camera) for camera in cameras))


SPEC = make_spec()


def length(episode):
    return 11 + episode % 4


def instruction(episode):
    return f"把 cube {episode // 2}, on the ${{pad}}"


def image(camera, episode, tick):
    """A red square that moves over a gradient, on a green that tells the episode."""
    pixels = np.full((camera.height, camera.width, 3), 40 + episode * 23 % 160, np.uint8)
    pixels[..., 0] = 30
    pixels[..., 2] = np.linspace(60, 200, camera.width)
    left = 1 + 3 * tick % (camera.width - 8)
    pixels[5:12, left : left + 7] = (230, 20, 20)
    return pixels


def make_step(episode, tick, spec=SPEC):
    rng = np.random.default_rng([episode, tick])
    requested = rng.normal(episode, 1, len(spec.action))
    observation = Observation(
        state=rng.normal(-episode, 1, len(spec.state)),
        images={camera.name: image(camera, episode, tick) for camera in spec.cameras},
        capture_ns=2**60 + 1000 * episode + tick,
        disturbed=tick == 4,
        privileged={"cube": np.ones(3)},
    )
    return Step(
        tick=tick,
        observation=observation,
        requested=requested,
        sent=requested / 2,
        chunk=tick // 4,
        row=tick % 4,
        observation_age=tick % 4 + 1,
        monitor_score=tick / 8 if tick > 1 else math.nan,
        stalled=tick == 0,
        clipped=tick == 2,
        alarm=tick == 5,
        success=tick == length(episode) - 1 and episode % 2 == 0,
    )


def steps(episode, spec=SPEC):
    return [make_step(episode, tick, spec) for tick in range(length(episode))]


def record(recorder, episode, spec=SPEC):
    recorder.begin(instruction(episode))
    for step in steps(episode, spec):
        recorder.add(step)
    recorder.commit({"seed": episode})


def record_dataset(root, episodes, spec=SPEC, **options):
    with Recorder(root, spec, **options) as recorder:
        first = len(recorder.stored)
        for episode in range(first, first + episodes):
            record(recorder, episode, spec)
    return root


def write_dataset(root, episodes, spec=SPEC, change=lambda episode, step: step, result=lambda episode: {}):
    """Without a writer process, which takes long to start. `episodes` are the numbers to draw from."""
    with claim(root, spec, resume=False):
        writer = Writer(root, spec)
        for episode in episodes:
            for step in steps(episode, spec):
                changed = change(episode, step)
                writer.add(RowFormat(spec).pack(changed), list(changed.observation.images.values()))
            writer.commit(instruction(episode), json.dumps({"seed": episode} | result(episode)))
        writer.finish()
    return root


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def assert_same_image(found, expected):
    """Tight enough to tell a frame from its neighbours, in which the square has moved."""
    assert found.shape == expected.shape
    error = np.abs(found.astype(int) - expected)
    assert error.mean() < 1.5
    assert error.max() < 40


def check_dataset(root, spec=SPEC, seeds=None):
    """Compare every episode with what was recorded, and return how many there are.

    `seeds` says which of the recorded episodes a copy holds.
    """
    dataset = Dataset(root)
    first = 0
    for episode, seed in zip(dataset.episodes, seeds or range(len(dataset)), strict=True):
        index = episode.index
        assert (episode.length, episode.instruction) == (length(seed), instruction(seed))
        assert episode.result == {"seed": seed}
        columns = dataset.columns(index)
        assert np.array_equal(columns["action"], np.float32([step.sent for step in steps(seed, spec)]))
        assert columns["index"].tolist() == list(range(first, first := first + episode.length))
        for camera in spec.cameras:
            for tick, frame in zip(range(episode.length), dataset.frames(index, camera.name), strict=True):
                assert_same_image(frame, image(camera, seed, tick))
    return len(dataset)


def record_and_kill(root, victims, delay_s):
    """Kill "parent", "writer" or "both" at `delay_s` after a commit. Returns the episodes then promised."""
    with subprocess.Popen([sys.executable, "-P", __file__, root], stdout=subprocess.PIPE) as parent:
        try:
            writer = int(parent.stdout.readline())
            promised = int(parent.stdout.readline())
            time.sleep(delay_s)  # Chooses the moment. Any moment must do.
            for pid in {"parent": [parent.pid], "writer": [writer], "both": [writer, parent.pid]}[victims]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # The writer shares this pipe, so its end shows that both processes have ended.
            output, _ = parent.communicate(timeout=120)
        finally:
            parent.kill()
    return max([promised, *map(int, output.split())])


def every_instant(folder, episodes):
    """Copies of a dataset as a crash would leave it, before each rename that changes it and at the end."""
    root, copies, replace = folder / "live", [], Path.replace

    def copy():
        copies.append(shutil.copytree(root, folder / f"instant-{len(copies)}"))

    def copy_and_replace(draft, target):
        copy()
        return replace(draft, target)

    with patch.object(Path, "replace", copy_and_replace), claim(root, SPEC, resume=False):
        writer = Writer(root, SPEC)
        for episode in range(episodes):
            for step in steps(episode):
                writer.add(RowFormat(SPEC).pack(step), list(step.observation.images.values()))
            writer.commit(instruction(episode), json.dumps({"seed": episode}))
    copy()
    return copies


def writer_pid(recorder):
    return recorder._writer.child.process.pid


if __name__ == "__main__":
    with suppress(RecordingFault), Recorder(Path(sys.argv[1]), SPEC, resume=True) as endless:
        print(writer_pid(endless), flush=True)
        for number in range(len(endless.stored), 2000):
            record(endless, number)
            endless.flush()
            print(len(endless.stored), flush=True)
