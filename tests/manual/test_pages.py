"""The quick start and the Python blocks are run. With POLICYLOOP_MANUAL=1, so is every page."""

import os
import shutil

import pytest

from tests.manual.newcomer import Newcomer
from tests.manual.pages import PAGES, README, ROOT
from tests.manual.shrinking import SMALL, TINY

_BROUGHT = {
    "evaluating": ["so101", "runs/old", "runs/new"],
    "monitor": ["runs/model"],
    "strategies": ["policyloop collect out=runs/demos", "runs/model"],
    "servers": [
        "policyloop serve protocol=groot policy=python policy.target=examples/function_policy.py:wave"
    ],
}
"""What a page expects its reader to have: an arm that is set up, a trained policy, or a command's outcome."""


def bring(newcomer, home, thing):
    if thing.startswith("runs/"):
        shutil.copytree(ROOT / "policies/checkpoints/pick_place", home / thing)
    elif thing.startswith("policyloop "):
        newcomer.type(thing)
    else:
        blocks = next(page for page in PAGES if page.name == thing).blocks
        newcomer.follow(blocks[: 1 + next(at for at, block in enumerate(blocks) if block.file)])


def test_the_quick_start_and_the_python_blocks(tmp_path):
    with Newcomer(tmp_path, TINY) as newcomer:
        newcomer.follow(README.blocks)
        assert (tmp_path / "runs/model/policy.safetensors").exists()
        for run in ("first", "demo"):  # Their own pages take longer to make these.
            shutil.copytree(tmp_path / "runs/demos", tmp_path / "runs" / run)
        newcomer.type("policyloop console policy=expert")
        newcomer.follow(block for page in PAGES for block in page.blocks if block.language == "python")
        newcomer.leave()


@pytest.mark.skipif(os.environ.get("POLICYLOOP_MANUAL") != "1", reason="`make manual` runs every page.")
@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=lambda page: page.name)
def test_page(page, tmp_path):
    with Newcomer(tmp_path, SMALL) as newcomer:
        for thing in _BROUGHT.get(page.name, []):
            bring(newcomer, tmp_path, thing)
        newcomer.follow(page.blocks)
        newcomer.leave()
