"""The keys and choices that sentences and tables name are those that tests/compatibility pins."""

import re

import pytest

from tests.manual.pages import PAGES, ROOT

_PINS = [line.split() for line in (ROOT / "tests/compatibility/pins.txt").read_text().splitlines()]
_CHOICES = {pin[1] for pin in _PINS if pin[0] == "choice"}
_GROUPS = {choice.partition("=")[0] for choice in _CHOICES}
_FILE = re.compile(r".*\.(json|csv|png|yaml|safetensors|onnx|py)")


def _in_full(owner, key):
    """A choice's keys lie under its group. The tasks' files say so themselves."""
    group, chosen, _ = owner.partition("=")
    return f"{group}.{key}" if chosen and group != "task" else key


_KEYS = {_in_full(pin[1], pin[2].partition("=")[0]) for pin in _PINS if pin[0] == "key"}
_PARENTS = _GROUPS | {key.rpartition(".")[0] for key in _KEYS}
_FREE = (_KEYS - _PARENTS) | {"backend.options"}
"""Those that may be mappings for the user to fill."""


def is_stale(word):
    key, _, value = word.partition("=")
    if key in _GROUPS:
        return bool(re.fullmatch(r"(?!mine|my_)[a-z]\w*", value)) and word not in _CHOICES
    if not re.fullmatch(r"[a-z_]+(\.[a-z_]+)+", key) or _FILE.fullmatch(key) or key in _KEYS | _PARENTS:
        return False
    top = key.partition(".")[0]
    means_a_key = value or (top in _PARENTS and not (ROOT / top).is_dir())  # robot.testing is a module.
    return bool(means_a_key) and not any(key.startswith(f"{free}.") for free in _FREE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_keys_and_choices_exist(page):
    assert [word for span in page.spans for word in span.split() if is_stale(word.strip("'\""))] == []


@pytest.mark.parametrize("word", ["monitor=latnet", "motion.speed", "monitor.tracking.vredict=stop"])
def test_a_stale_key_would_be_seen(word):
    assert is_stale(word)
