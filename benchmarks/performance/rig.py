"""A stand-in arm and a stand-in policy, which cost next to nothing, and servers for them."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image

from policyloop import Backend, Camera, Channel, Observation, Policy, PolicySpec, Request, RobotSpec
from policyloop.robot.spec import Array, Image

COMMAND = [sys.executable, "-P", "-m", "policyloop.robot.cli"]
HERE = Path(__file__)
SO101 = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
ROWS = 50


def arm_spec(rate_hz: float, size: Sequence[int] | None, joints: int, count: int = 2) -> RobotSpec:
    """With 6 joints it is named as an SO-101, so that the shipped monitor accepts it."""
    names = SO101 if joints == 6 else [f"joint_{number}" for number in range(joints - 1)]
    channels = (
        *(Channel(name, "rad", -2, 2, 4, 90) for name in names),
        Channel("gripper", "opening", 0, 1, 4),
    )
    cameras = (
        ()
        if size is None
        else tuple(Camera(name, *size) for name in ("front", "wrist", "left", "right")[:count])
    )
    return RobotSpec(name="rig", rate_hz=rate_hz, state=channels, action=channels, cameras=cameras)


def footage(height: int, width: int) -> list[Image]:
    """A pan to and fro over a photograph, with sensor noise. Rendered scenes would compress too well."""
    from matplotlib.cbook import get_sample_data

    photograph = PIL.Image.open(get_sample_data("grace_hopper.jpg")).resize((width + 16, height))
    rng, pixels = np.random.default_rng(0), np.asarray(photograph, np.float32)
    frames = [pixels[:, 2 * at : 2 * at + width] + rng.normal(0, 2, (height, width, 3)) for at in range(8)]
    return [frame.clip(0, 255).astype(np.uint8) for frame in (*frames, *frames[-2:0:-1])]


class Rig(Backend):
    """Obeys at once, on the wall clock."""

    unattended = True

    def __init__(
        self,
        rate_hz: float = 30,
        size: Sequence[int] | None = None,
        joints: int = 6,
        cameras: int = 2,
    ) -> None:
        self.spec = arm_spec(rate_hz, size, joints, cameras)
        self._frames = footage(*size) if size else []
        self._state, self._ticks = np.full(joints, 0.5), 0

    def reset(self, seed: int) -> None:
        pass

    def observe(self) -> Observation:
        images = {
            camera.name: self._frames[(self._ticks + 3 * at) % len(self._frames)]
            for at, camera in enumerate(self.spec.cameras)
        }
        return Observation(self._state, images, time.monotonic_ns())

    def act(self, action: Array) -> None:
        self._state, self._ticks = action, self._ticks + 1


class Sway(Policy):
    """Sways gently. A call takes `cost_ms` whatever the batch, as on a GPU that has room to spare."""

    def __init__(
        self,
        rate_hz: float = 30,
        size: Sequence[int] | None = None,
        joints: int = 6,
        cost_ms: float = 0,
        max_batch: int = 1,
    ) -> None:
        self.spec = PolicySpec.for_robot(arm_spec(rate_hz, size, joints), name="sway", chunk_rows=ROWS)
        self.max_batch, self._cost_s = max_batch, cost_ms / 1000

    def plan(self, request: Request) -> Array:
        return self.plan_batch([request])[0]

    def plan_batch(self, requests: Sequence[Request]) -> list[Array]:
        if self._cost_s:
            time.sleep(self._cost_s)
        seconds = [(request.tick + np.arange(ROWS)[:, None]) * self.spec.period_s for request in requests]
        return [np.repeat(0.5 + 0.2 * np.sin(each), len(self.spec.action), 1) for each in seconds]


class Still(Sway):
    """Holds the pose, and so suits a simulated SO-101 wherever it starts."""

    def plan_batch(self, requests: Sequence[Request]) -> list[Array]:
        time.sleep(self._cost_s)
        return [np.tile(request.state, (ROWS, 1)) for request in requests]


def node(key: str, kind: type, **options: object) -> str:
    """The command line's word that makes `key` one of this file's classes."""
    pairs = {"_target_": f"{HERE}:{kind.__name__}", **options}
    return f"{key}={{{','.join(f'{name}:{json.dumps(value)}' for name, value in pairs.items())}}}"


@contextmanager
def served(*keys: str) -> Iterator[str]:
    """The address of `policyloop serve`, in a process of its own."""
    with subprocess.Popen(
        [*COMMAND, "serve", "bind=127.0.0.1:*", *keys], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().rpartition("=")[2].strip()
        finally:
            server.kill()


def run(*words: str) -> None:
    subprocess.run([*COMMAND, *words], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def episode_times_s(out: Path, *keys: str) -> list[float]:
    """When a program that follows `results.json` sees each episode of an `eval` appear."""
    times_s: list[float] = []
    with subprocess.Popen([*COMMAND, "eval", *keys, f"out={out}"], stdout=subprocess.DEVNULL) as child:
        seen_ns, has_ended = 0, False
        while not has_ended:
            has_ended = child.poll() is not None
            if (path := out / "results.json").exists() and (written_ns := path.stat().st_mtime_ns) > seen_ns:
                count, seen_ns = len(json.loads(path.read_bytes())["episodes"]), written_ns
                times_s += [written_ns / 1e9] * (count - len(times_s))
            time.sleep(0.05)
    if child.returncode:
        raise SystemExit("The evaluation failed.")
    return times_s
