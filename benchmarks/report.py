"""Time the report on 1,000 episodes: writing it, and opening each view in a fresh Chromium.

    python -m benchmarks.report

The run is ten simulated episodes, copied a hundred times with their videos. Each figure is of five openings.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from policyloop.robot.data.copying import copy_episodes
from policyloop.robot.data.reader import Dataset
from policyloop.robot.evaluation.folder import CONFIG, DATASET, RESULTS, StoredRun
from policyloop.robot.evaluation.report import write_report
from policyloop.robot.evaluation.results import summarise
from policyloop.robot.files import write_json
from tests.browser import LAPTOP, launch

PLAYED, COPIES, OPENINGS = 10, 100, 5
VIEWS = {
    "summary": ("", "document.querySelectorAll('.squares a').length === 1000"),
    "episode list": ("view=episodes", "document.querySelector('tbody tr')"),
    "last episode, with videos and plots": (
        "view=episode&row=999",
        "document.querySelector('.signal:last-child .scatterlayer path')"
        " && [...document.querySelectorAll('video')].every((video) => video.readyState > 1)",
    ),
}


def make_run(root: Path) -> Path:
    few, many = root / "few", root / "many"
    keys = f"episodes={PLAYED} disturbance=shove monitor=latent latency_ms=100"
    subprocess.run(
        [sys.executable, "-m", "policyloop.robot.cli", "eval", *keys.split(), f"out={few}"], check=True
    )
    copy_episodes({Dataset(few): range(PLAYED) for _ in range(COPIES)}, many / DATASET)
    results = StoredRun(few).results
    results.episodes *= COPIES
    results.summary = summarise(results.episodes)
    write_json(many / RESULTS, results)
    (many / CONFIG).write_bytes((few / CONFIG).read_bytes())
    return many


def opening_s(url: str, is_ready: str) -> float:
    """From asking for the page until a frame with its content has been painted."""
    with launch() as browser:
        page = browser.new_page(viewport=LAPTOP)
        start = time.perf_counter()
        page.goto(url)
        page.wait_for_function(is_ready)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = make_run(Path(folder))
        start = time.perf_counter()
        page = write_report([run])
        elapsed_s = time.perf_counter() - start
        size_mb = sum(path.stat().st_size for path in page.parent.rglob("*")) / 1e6
        print(f"writing: {elapsed_s:.1f} s, {size_mb:.0f} MB")
        for name, (state, is_ready) in VIEWS.items():
            times = [opening_s(f"{page.as_uri()}#{state}", is_ready) for _ in range(OPENINGS)]
            print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
