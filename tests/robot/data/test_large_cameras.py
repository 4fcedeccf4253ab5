"""Cameras that are too much for one core."""

import numpy as np
import pytest

from benchmarks.performance.rig import Rig, footage, node
from policyloop import Dataset, Observation, Step
from policyloop.robot.data.recorder import Recorder
from tests.commands import in_process

pytestmark = pytest.mark.slow


def test_each_of_four_keeps_its_own_frames_in_order(tmp_path):
    spec, frames, state = Rig(size=(720, 1280), cameras=4).spec, footage(720, 1280), np.zeros(6)
    shown = [
        {camera.name: frames[tick] // (1 + at) for at, camera in enumerate(spec.cameras)} for tick in range(6)
    ]
    with Recorder(tmp_path, spec) as recorder:
        recorder.begin("pan")
        for tick, images in enumerate(shown):
            recorder.add(
                Step(tick=tick, observation=Observation(state, images, 0), requested=state, sent=state)
            )
        recorder.commit({})
    for camera in spec.cameras:
        for tick, frame in enumerate(Dataset(tmp_path).frames(0, camera.name)):
            errors = [np.abs(frame - images[camera.name].astype(float)).mean() for images in shown]
            assert np.argmin(errors) == tick and min(errors) < 4
        assert tick == 5


def test_check_refuses_what_could_not_be_recorded(tmp_path):
    def check(*keys, status):
        backend = node("backend", Rig, size=[1080, 1920], rate_hz=2000)
        return in_process(
            "check", backend, f"out={tmp_path}", f"stop_file={tmp_path}/stop", *keys, status=status
        )

    assert "so it would fall behind" in " ".join(check(status=2).stderr.split())
    assert "passed" in check("record=false", status=0).stdout
