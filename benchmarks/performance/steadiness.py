"""How late ticks are under a full load, and what a tick costs with joints alone."""

import json
import subprocess
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.rig import COMMAND, Rig, Sway, node, run, served
from policyloop import Dataset
from policyloop.robot.control.loop import ControlLoop, Episode, take_robot
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.control.strategies import named_strategy
from policyloop.robot.spec import Array
from policyloop.robot.transport.client import PolicyClient
from tests.browser import LAPTOP, launch

RATE_HZ = 30


def measure(quick: bool) -> list[Figure]:
    return [
        *_under_load(90 if quick else 1800),
        *_joints_only(1 if quick else 10),
        _four_cameras(90 if quick else 1800),
    ]


def _four_cameras(ticks: int) -> Figure:
    with TemporaryDirectory() as folder:
        words = [
            node("backend", Rig, size=[720, 1280], cameras=4),
            f"max_ticks={ticks}",
        ]
        words += [node("policy", Sway, size=[224, 224], cost_ms=100), "episodes=1", "confirm=false"]
        run("run", *words, f"stop_file={folder}/stop", f"out={folder}/run")
        ended_s, dataset = time.monotonic(), Dataset(Path(folder, "run"))
        ticks_s = _ticks_s(dataset)
        frames = min(sum(1 for _ in dataset.frames(0, camera.name)) for camera in dataset.spec.cameras)
    return Figure(
        f"{ticks} ticks, recording four 1280 x 720 cameras",
        f"{frames} frames each, lateness {_pace(ticks_s)}; "
        f"stored {ended_s - ticks_s[-1]:.1f} s after the last",
    )


def _under_load(ticks: int) -> list[Figure]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        empty_s = _play_from_the_console(folder, ticks)
        dataset = Dataset(folder / "out/debug-1")
        ours_s = _ticks_s(dataset)
        frames = [sum(1 for _ in dataset.frames(0, camera.name)) for camera in dataset.spec.cameras]
    error = abs((ticks - 1) / (ours_s[-1] - ours_s[0]) / RATE_HZ - 1)
    return [
        Figure("Lateness of an empty loop, run at the same time", _pace(empty_s)),
        Figure(f"Lateness of our {ticks} ticks", _pace(ours_s)),
        Figure("Rate error", f"{error:.4%}"),
        Figure("Frames in the videos", " and ".join(map(str, frames))),
    ]


def _play_from_the_console(folder: Path, ticks: int) -> list[float]:
    """One recorded and monitored episode, watched in Chromium. Returns when an empty loop woke meanwhile."""
    words = [node("backend", Rig, size=[480, 640]), f"max_ticks={ticks}"]
    words += [node("policy", Sway, size=[224, 224], cost_ms=100), "monitor=latent", "monitor.resize=true"]
    words += ["confirm=false", f"stop_file={folder}/stop", f"out={folder}/out"]
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as other,
        subprocess.Popen([*COMMAND, "console", *words], stdout=subprocess.PIPE, text=True) as console,
        launch() as browser,
    ):
        try:
            link = next(line for line in console.stdout if line.startswith("Open ")).split()[1]
            other.submit(int).result()
            browser.new_page(viewport=LAPTOP).goto(link)
            time.sleep(2)
            empty = other.submit(_empty_loop, ticks, RATE_HZ)
            _call(link, "run", b"{}")
            while _call(link, "state")["phase"] == "running" or not empty.done():
                time.sleep(0.5)
            return empty.result()
        finally:
            console.terminate()


def _call(link: str, name: str, body: bytes | None = None) -> dict:
    address, token = link.split("/#token=")
    headers = {"Authorization": f"Bearer {token}", "X-Client": "benchmark"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(f"{address}/api/{name}", body, headers)) as answer:
        return json.load(answer)


def _empty_loop(ticks: int, rate_hz: float) -> list[float]:
    start, woke = time.monotonic(), []
    for tick in range(ticks):
        time.sleep(max(0.0, start + tick / rate_hz - time.monotonic()))
        woke.append(time.monotonic())
    return woke


def _ticks_s(dataset: Dataset) -> list[float]:
    return (dataset.columns(0)["trace.capture_ns"].ravel() / 1e9).tolist()


def _lateness(times_s: Sequence[float]) -> Array:
    """Against the grid that the promptest tick lies on. After an overrun, a new grid begins."""
    offsets = np.array(times_s) - np.arange(len(times_s)) / RATE_HZ
    return np.concatenate([part - part.min() for part in np.split(offsets, _overruns(times_s) + 1)])


def _overruns(times_s: Sequence[float]) -> Array:
    return np.flatnonzero(np.diff(times_s) >= 2 / RATE_HZ)


def _pace(times_s: Sequence[float]) -> str:
    gap_ms = 1000 * np.diff(times_s).max()
    return (
        f"{spread_ms(_lateness(times_s))}; {len(_overruns(times_s))} overruns, longest period {gap_ms:.0f} ms"
    )


def _joints_only(seconds: int) -> list[Figure]:
    start_s = time.thread_time()
    _empty_loop(1000 * seconds, 1000)
    sleeping_s = time.thread_time() - start_s
    (_, cpu_s), (result, _) = _play(1000, seconds), _play(500, seconds)
    share = (cpu_s - sleeping_s) / seconds
    return [
        Figure("CPU time of a 1 kHz tick with 14 joints, less an empty loop's", f"{1000 * share:.0f} µs"),
        Figure(
            f"{result.ticks} ticks at 500 Hz",
            f"{result.rate_hz:.1f} Hz, {result.overruns} overruns, {result.stalled_ticks} stalls",
        ),
    ]


def _play(rate_hz: int, seconds: int) -> tuple[EpisodeResult, float]:
    with served(node("policy", Sway, rate_hz=rate_hz, joints=14)) as address, PolicyClient(address) as client:
        strategy, ticks = named_strategy("auto"), rate_hz * seconds
        loop = ControlLoop(take_robot(Rig(rate_hz, joints=14)), client, strategy=strategy, max_ticks=ticks)
        start_s = time.thread_time()
        return Episode(loop, 0).run(), time.thread_time() - start_s
