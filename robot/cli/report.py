"""Write a page that shows why the arm did what it did. It opens from disk, with no server and no network.

Name runs, sweeps, finished trials, or folders that hold them. The page is report/index.html in the first.

Examples:
  policyloop report runs/mine
  policyloop report runs/old runs/new
  policyloop report runs out=/tmp/overview
"""

from pathlib import Path

from msgspec import Struct
from omegaconf import DictConfig

from policyloop.robot.config.compose import settings
from policyloop.robot.evaluation.report import write_report


class _Keys(Struct):
    words: list[str]
    out: str | None


def main(config: DictConfig) -> None:
    keys = settings(config, _Keys)
    page = write_report([Path(word) for word in keys.words], Path(keys.out) if keys.out else None)
    print(f"Open in a browser: {page.as_uri()}")
