"""Two 640 x 480 cameras through 20 Mbit/s and a round trip of 20 ms, to a policy that reads 224 x 224."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.relay import relayed
from benchmarks.performance.rig import Rig, Sway, node, run, served
from benchmarks.results import markdown
from benchmarks.results.bench import FIRST_SEED
from policyloop import Request
from policyloop.robot.control.binding import Binding
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.strategies import named_strategy
from policyloop.robot.evaluation.folder import StoredRun
from policyloop.robot.transport.client import PolicyClient

QUALITY = 70


def measure(quick: bool) -> list[Figure]:
    rig = Rig(size=(480, 640))
    with (
        served(node("policy", Sway, size=[224, 224])) as server,
        relayed(server) as address,
        PolicyClient(address) as raw,
        PolicyClient(address, jpeg_quality=QUALITY) as jpeg,
    ):
        rounds = [(_round_trip_s(rig, raw), _round_trip_s(rig, jpeg)) for _ in range(5 if quick else 100)]
        in_the_loop = _play(rig, jpeg, 60 if quick else 600)
    raw_s, jpeg_s = zip(*rounds, strict=True)
    ratio = median(raw_s) / median(jpeg_s)
    return [
        Figure("Resized and sent raw", spread_ms(raw_s)),
        Figure(f"Resized and sent as JPEG, quality {QUALITY}", f"{spread_ms(jpeg_s)}, {ratio:.1f}x"),
        in_the_loop,
        _success(4 if quick else 200),
    ]


def _round_trip_s(rig: Rig, client: PolicyClient) -> float:
    binding = Binding(rig.spec, client.spec)
    rig.act(rig.observe().state)
    start = time.perf_counter()
    frame = binding.frame(0, rig.observe())
    client.warm_up(Request(tick=0, state=frame.state, history=(frame,)))
    return time.perf_counter() - start


def _play(rig: Rig, client: PolicyClient, ticks: int) -> Figure:
    """With a horizon of 2, a request goes out whenever none is in flight. A backlog would age the plans."""
    ages: list[int] = []
    loop = ControlLoop(take_robot(rig), client, strategy=named_strategy("async"), horizon=2, max_ticks=ticks)
    result = Episode(loop, 0, lambda step: ages.append(step.observation_age)).run()
    early, late = (median(part) for part in (ages[: ticks // 4], ages[-ticks // 4 :]))
    return Figure(
        f"{ticks} ticks at 30 Hz, with {result.policy_calls} requests",
        f"{result.stalled_ticks} stalls; plans {early:g} ticks old at first, {late:g} at last",
    )


def _success(episodes: int) -> Figure:
    runs = []
    with TemporaryDirectory() as folder:
        for quality in (QUALITY, "null"):
            out = Path(folder, str(quality))
            keys = f"episodes={episodes}", f"seed={FIRST_SEED}", f"link.jpeg_quality={quality}"
            run("eval", *keys, "record=false", f"out={out}")
            runs.append(StoredRun(out).results)
    measured = f"{markdown.success(runs[0])} against {markdown.success(runs[1])}"
    return Figure(f"`pick_place` success in %, JPEG and lossless, {episodes} seeds", measured)
