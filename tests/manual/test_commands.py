"""Every command in the manual is checked without running it. test_pages.py runs them."""

import re
import tomllib

import pytest

from policyloop.robot.cli.main import COMMANDS
from tests.hw.test_setup import ARM
from tests.manual.brought import blocks_for
from tests.manual.exceptions import NOT_RUN, entry_for
from tests.manual.newcomer import RUNNABLE, composed, require_stand_ins, save
from tests.manual.pages import PAGES, ROOT, SHELLS

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_each_command_is_run_or_excepted_and_its_keys_compose(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for block in blocks_for(page):
        assert block.language in (*SHELLS, "python", "yaml", "json", ""), "Nothing would check this block."
        assert block.language or "policyloop " not in block.text, "Mark a block of commands as sh."
        if block.file:
            save(tmp_path, block.file, block.text)
        elif block.language == "yaml":
            save(tmp_path, "unnamed.yaml", block.text)
            composed("policyloop eval --config unnamed.yaml", tmp_path)
        for command in block.commands:
            if command == "policyloop setup":
                save(tmp_path, "arm.yaml", ARM)
            excepted = entry_for(command) is not None
            assert excepted or RUNNABLE.match(command), f"Neither run nor listed in exceptions.py: {command}"
            if re.match(r"(\S*/)?policyloop (?!.*--(help|version))", command):
                name, config = composed(command, tmp_path)
                if not excepted:
                    require_stand_ins(name, config)


@each_page
def test_commands_within_sentences_compose(page, tmp_path):
    # A word in capitals stands for something of the reader's.
    for span in page.spans:
        if span.startswith("policyloop ") and not re.search(r"[A-Z]{2}|\.\.\.| --", span):
            assert span.split()[1] in COMMANDS, span
            if "=" in span:
                composed(span, tmp_path)


@each_page
def test_targets_modules_and_extras_exist(page):
    text = "\n".join([*page.commands, *page.spans])
    targets = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make (\w+)", text)) <= set(targets)
    for module in re.findall(r"python -m ((?:benchmarks|tests)[\w.]*)", text):
        path = ROOT / module.replace(".", "/")
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name for names in re.findall(r"'\.\[(.+?)\]'", text) for name in names.split(",")} <= set(extras)


def test_every_exception_is_still_shown():
    shown = {entry_for(text) for page in PAGES for text in (*page.commands, *page.spans)}
    assert set(NOT_RUN) - shown == set()
