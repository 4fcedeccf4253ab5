"""A robot with every kind of reading, whose episodes change their task and carry rewards and extras."""

import json
import math
from dataclasses import replace

import numpy as np

from policyloop import ActionKind, Channel, Sensor
from policyloop.robot.data.columns import ExtrasFormat, RowFormat, Texts, video_frame, video_sources
from policyloop.robot.data.writer import Writer, claim
from tests.robot.data.recordings import make_spec, make_step

SENSORS = (
    Sensor("left/hand", "depth", (17, 23), unit="m"),
    Sensor("top", "depth", (16, 72, 1), "uint16", "mm"),
    Sensor("range", "depth", (4, 4), unit="m"),
    Sensor("left/wrist", "force", (3,), unit="N"),
    Sensor("skin", "tactile", (2, 5), "int16"),
    Sensor("gel_image", "tactile", (20, 20, 3), "uint8"),
    Sensor("touch", "contact", (), "bool"),
    Sensor("load", "force", (1,), "float64", "N"),
)
COLUMNS = {
    "range": "observation.range",
    "left/wrist": "observation.left_wrist",
    "skin": "observation.skin",
    "gel_image": "observation.gel_img",
    "touch": "observation.touch",
    "load": "observation.load",
}
DEPTH, TOP = "observation.images.left_hand_depth", "observation.images.top"
ACTION = (
    Channel("base/x", "m", action_kind=ActionKind.JOINT_VELOCITY),
    Channel("lift", "m", action_kind=ActionKind.JOINT_DELTA),
    Channel("elbow"),
    Channel("gripper", "opening"),
)
SPEC = make_spec([("left/hand", 24, 32)], action=ACTION, sensors=SENSORS)
TICKS = 13
EXTRAS = [
    {},
    {"progress": 0.25, "subtask": "拿 it", "value": math.nan},
    {"progress": np.array([[1, 2], [3, 4]]), "done": True},
    {"subtask": 7},
]


def task(episode, tick):
    """The first task comes back, and the second differs between episodes."""
    return ["reach", f"lift {episode}", "place", "reach"][tick // 4 % 4]


def readings(episode, tick):
    rng = np.random.default_rng([episode, tick])
    depth = rng.uniform(0.05, 9.9, (17, 23)).astype(np.float32)
    depth[0, :4] = [0, math.nan, math.inf, -1]
    return {
        "left/hand": depth,
        "top": rng.integers(0, 3000, (16, 72, 1), np.uint16),
        "range": rng.random((4, 4), np.float32),
        "left/wrist": rng.normal(0, 30, 3).astype(np.float32),
        "skin": rng.integers(-500, 500, (2, 5), np.int16),
        "gel_image": rng.integers(0, 256, (20, 20, 3), np.uint8),
        "touch": np.bool_(tick % 2),
        "load": np.array([tick / 4]),
    }


def metres(episode, tick, name):
    depth = readings(episode, tick)[name].squeeze() / (1000 if name == "top" else 1)
    return np.where(np.isfinite(depth) & (depth > 0), depth, 0)


def step(episode, tick, spec=SPEC):
    plain = make_step(episode, tick, spec)
    return replace(
        plain,
        observation=replace(plain.observation, sensors=readings(episode, tick)),
        success=False,
        reward=tick / 2,
        terminated=tick == TICKS - 1 and episode == 0,
        instruction=task(episode, tick),
        extras=EXTRAS[tick // 4 % 4],
    )


def add(writer, steps, spec=SPEC, durable=False):
    for each in steps:
        frames = [video_frame(each, source) for source in video_sources(spec).values()]
        texts = Texts(each.instruction, ExtrasFormat().pack(each.extras))
        writer.add(RowFormat(spec).pack(each), frames, durable, texts)


def write(root, episodes, spec=SPEC):
    """Starts or continues a dataset, without a writer process."""
    with claim(root, spec, resume=True):
        writer = Writer(root, spec)
        for episode in episodes:
            add(writer, [step(episode, tick, spec) for tick in range(TICKS)], spec)
            writer.commit("unused", json.dumps({"seed": episode}))
        writer.finish()
    return root
