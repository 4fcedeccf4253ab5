"""Check an arm, its cameras and a policy against each other. Nothing moves, and no torque changes.

It takes the keys of `run`. On an arm, a policy is checked only if you name one.
A labelled snapshot of each camera is saved under out.

Examples:
  policyloop check backend=so101 backend.port=/dev/ttyACM0 backend.id=my_follower
  policyloop check --config my_arm.yaml policy.path=runs/model dataset=runs/demos
"""

import math
import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from omegaconf import DictConfig
from rich.table import Table

from policyloop.robot.backend import Backend
from policyloop.robot.cli.display import console
from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import is_given, settings
from policyloop.robot.config.wiring import make_loop, make_robot, open_devices
from policyloop.robot.control.loop import ControlLoop
from policyloop.robot.control.preflight import Survey, survey
from policyloop.robot.data.recorder import require_recordable
from policyloop.robot.data.video import KEYFRAME_EVERY, encoding_s
from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.runs import RunKeys, choose_out
from policyloop.robot.evaluation.snapshots import save_depth_snapshots, save_snapshots
from policyloop.robot.priority import usable_cores

_MOST_LOAD = 0.75
"""Of a core. The rest is for capturing, and for the loop."""


class _Keys(Struct):
    dataset: str | None
    episode: Annotated[int, Meta(ge=0)]


def main(config: DictConfig) -> None:
    keys, out = settings(config, _Keys), choose_out(config, "check")
    with open_devices(config, policy_optional=True) as devices:
        backend = devices.backend
        found = survey(backend, ticks=math.ceil(backend.spec.rate_hz))
        _show_robot(backend, found)
        for line in (depths := save_depth_snapshots(found.observation, backend.spec.sensors, out)):
            console.print(line)
        if backend.spec.cameras:
            dataset = None if keys.dataset is None else Path(keys.dataset)
            findings = save_snapshots(found.observation, out, dataset, keys.episode)
            if dataset is not None and not findings:
                findings = ["No camera seems moved or swapped. Look at the overlays to be sure."]
            console.print("\n".join([*findings, f"Snapshots: {out}"]))
        elif keys.dataset is not None:
            raise ConfigError("dataset= compares cameras, and there are none. Add backend.cameras.NAME=PATH.")
        elif depths:
            console.print(f"Snapshots: {out}")
        robot = make_robot(config, devices)
        if devices.link is not None or devices.teleoperator is not None:
            loop = make_loop(config, devices, robot)
            Terminal().require_operator(loop, scored=False)
            _show_policy(loop)
        if settings(config, RunKeys).record:
            require_recordable(backend.spec)
            if backend.spec.cameras and not robot.clock.is_virtual:
                _check_encoding(backend, robot.clock.rate_hz)
        if devices.link is None and not is_given(config, "policy"):
            console.print("No policy was named, so none was checked.")
    console.print("The check passed.")


def _check_encoding(backend: Backend, rate_hz: float) -> None:
    """Encode the cameras' own frames, since noise and detail decide the cost. Each has one thread."""
    robot, seen = backend.spec, []
    for _ in range(KEYFRAME_EVERY):
        seen.append(dict(backend.observe().images))
        time.sleep(robot.period_s)
    loads = [
        rate_hz * encoding_s(camera, [images[camera.name] for images in seen], round(robot.rate_hz))
        for camera in robot.cameras
    ]
    needs = f"Recording the cameras takes {sum(loads):.1f} of this computer's {usable_cores()} cores"
    if max(loads) > _MOST_LOAD or sum(loads) > _MOST_LOAD * usable_cores():
        raise ConfigError(
            f"{needs}, and {max(loads):.1f} for one camera alone, so it would fall behind. "
            "Use fewer or smaller cameras, a lower rate, or record=false."
        )
    console.print(f"{needs}.")


def _show_robot(backend: Backend, found: Survey) -> None:
    robot = backend.spec
    table = Table("joint", "now", "range", "unit", title=f"{robot.name} at {robot.rate_hz:g} Hz")
    for channel, value in zip(robot.state, found.observation.state, strict=True):
        low, high = (math.nan if bound is None else bound for bound in (channel.low, channel.high))
        span = "" if math.isnan(low + high) else f"{low:.2f} to {high:.2f}"
        note = "  OUTSIDE" if value < low - 0.02 or value > high + 0.02 else ""
        table.add_row(channel.name, f"{value:.3f}", span + note, channel.unit)
    console.print(table)
    for camera in robot.cameras:
        rate_hz = found.camera_rates_hz.get(camera.name)
        rate = "" if rate_hz is None else f", {rate_hz:.0f} new frames a second"
        console.print(f"camera {camera.name}: {camera.width} x {camera.height}{rate}")
    for sensor in robot.sensors:
        unit = f" in {sensor.unit}" if sensor.unit else ""
        console.print(f"sensor {sensor.name}: {sensor.kind}{unit}, {sensor.dtype} {sensor.shape}")
    for key, value in {**backend.details, **backend.counts()}.items():
        console.print(f"{key}: {value}")
    console.print(
        f"A reading takes {found.read_ms:.1f} ms, and its oldest part is {found.age_ms:.0f} ms old."
    )


def _show_policy(loop: ControlLoop) -> None:
    if loop.robot.start_pose and not loop.teleoperation_only:
        pose = ", ".join(f"{name} {position:.2f}" for name, position in loop.robot.start_pose.items())
        console.print(f"Before each episode the arm goes slowly to: {pose}.")
    if loop.controller.round_trip_s is not None:
        policy = loop.controller.policy_spec
        lasts_ms = 1000 * policy.chunk_rows / loop.clock.rate_hz
        console.print(
            f"The policy '{policy.name}' fits. A reply takes {1000 * loop.controller.round_trip_s:.0f} ms, "
            f"and a chunk lasts {lasts_ms:.0f} ms."
        )
