"""The quick start and the Python blocks are run. With POLICYLOOP_MANUAL=1, so is every page."""

import os
import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from policyloop import Dataset
from tests.commands import results
from tests.manual.brought import POLICIES, blocks_for
from tests.manual.newcomer import Newcomer
from tests.manual.pages import PAGES, README, ROOT
from tests.manual.shrinking import SMALL, TINY


def test_the_quick_start_and_the_python_blocks(tmp_path):
    with Newcomer(tmp_path, TINY) as newcomer:
        newcomer.follow(README.blocks)
        assert (tmp_path / "runs/model/policy.safetensors").exists()
        for run in ("first", "demo"):  # Their own pages take longer to make these.
            shutil.copytree(tmp_path / "runs/demos", tmp_path / "runs" / run)
        newcomer.type("policyloop console policy=expert")
        others = [page for page in PAGES if page.path != README.path]
        newcomer.follow(block for page in others for block in page.blocks if block.language == "python")
        newcomer.leave()


def test_the_so101_page_from_new_motors_to_a_comparison(tmp_path):
    assert find_spec("lerobot") is None
    with Newcomer(tmp_path, replace(SMALL, steps=1)) as newcomer:
        newcomer.follow(next(page for page in PAGES if page.name == "so101").blocks)
    watched = results(tmp_path / "runs/watched")
    assert watched["setup"]["monitored"] and watched["setup"]["instruction"] == "Put the cube: on the pad"
    assert Dataset(tmp_path / "runs/demos").columns(2)["intervention"].all()


@pytest.mark.skipif(os.environ.get("POLICYLOOP_MANUAL") != "1", reason="`make manual` runs every page.")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.blocks and page.name != "so101"], ids=lambda page: page.name
)
def test_page(page, tmp_path):
    for folder in POLICIES.get(page.name, []):
        shutil.copytree(ROOT / "policies/checkpoints/pick_place", tmp_path / folder)
    with Newcomer(tmp_path, SMALL) as newcomer:
        newcomer.follow(blocks_for(page))
        newcomer.leave()
