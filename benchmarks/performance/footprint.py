"""The client's memory, and how soon the command line answers."""

import os
import re
import signal
import subprocess
import sys
import time
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.performance.figures import Figure, spread_ms
from benchmarks.performance.rig import COMMAND, Rig, Sway, node, served
from policyloop import Frame, Request
from policyloop.robot.transport.client import PolicyClient
from policyloop.robot.transport.server import serving


def measure(quick: bool) -> list[Figure]:
    ticks = 4000 if quick else 100_000
    long = _memory_mb(ticks, 1000, [16, 16])
    heavy = _memory_mb(90 if quick else 600, 30, [480, 640], "monitor=latent", "monitor.resize=true")
    first, last = long[len(long) // 10], long[-2]
    help_s = [_help_s() for _ in range(3 if quick else 30)]
    return [
        Figure("Peak, recording two 640 x 480 cameras, monitor on", f"{max(heavy):.0f} MB"),
        Figure(f"After a tenth and after all of {ticks:,} recorded ticks", f"{first:.1f} and {last:.1f} MB"),
        _after_kills(3 if quick else 40),
        Figure("`policyloop --help`", spread_ms(help_s)),
    ]


def _memory_mb(ticks: int, rate_hz: int, size: list[int], *keys: str) -> list[float]:
    """The resident memory of `policyloop run` itself, twice a second once it is recording."""
    with TemporaryDirectory() as out, served(node("policy", Sway, rate_hz=rate_hz, size=size)) as address:
        words = [
            node("backend", Rig, rate_hz=rate_hz, size=size),
            "policy=remote",
            f"policy.address={address}",
        ]
        words += [
            f"max_ticks={ticks}",
            "episodes=1",
            "confirm=false",
            f"stop_file={out}/stop",
            f"out={out}/run",
        ]
        samples = []
        with subprocess.Popen(
            [*COMMAND, "run", *words, *keys], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        ) as client:
            while client.poll() is None:
                found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{client.pid}/status").read_text())
                if found and Path(out, "run/results.json").exists():
                    samples.append(int(found[1]) * 1024 / 1e6)
                time.sleep(0.5)
        if client.returncode:
            raise SystemExit("The run failed.")
    return samples


def _after_kills(count: int) -> Figure:
    """Each client sends two 1920 x 1080 images, and is killed."""
    with serving(Sway(size=[1080, 1920])) as address:
        for _ in range(count):
            (client := get_context("spawn").Process(target=_ask_and_die, args=[address])).start()
            client.join()
        killed_s = time.monotonic()
        while "memfd:policyloop" in Path("/proc/self/maps").read_text() and time.monotonic() < killed_s + 60:
            time.sleep(0.01)
        return Figure(
            f"Shared memory is held after the last of {count} kills", f"{time.monotonic() - killed_s:.1f} s"
        )


def _ask_and_die(address: str) -> None:
    client, state = PolicyClient(address), np.zeros(6, np.float32)
    images = {camera.name: np.ones((1080, 1920, 3), np.uint8) for camera in client.spec.cameras}
    client.warm_up(Request(tick=0, state=state, history=(Frame(0, state, images),)))
    os.kill(os.getpid(), signal.SIGKILL)


def _help_s() -> float:
    start = time.perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("policyloop"), "--help"], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start
