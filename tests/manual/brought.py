"""What a page expects its reader to bring to it."""

from tests.manual.pages import PAGES, Block

POLICIES = {"evaluating": ["runs/old", "runs/new"], "monitor": ["runs/model"]}
"""Folders with a trained policy, for which the shipped one stands in."""
_COMMANDS = {
    "servers": "policyloop serve protocol=groot policy=python policy.target=examples/function_policy.py:wave",
}
_SET_UPS = {"evaluating": "so101"}
"""Another page, followed up to its set-up."""


def blocks_for(page):
    """The page's blocks, after those that make what it expects."""
    before = [Block("sh", _COMMANDS[page.name], None)] if page.name in _COMMANDS else []
    if page.name in _SET_UPS:
        other = next(other for other in PAGES if other.name == _SET_UPS[page.name]).blocks
        before += other[
            : 1 + next(at for at, block in enumerate(other) if "policyloop setup" in block.commands)
        ]
    return [*before, *page.blocks]
