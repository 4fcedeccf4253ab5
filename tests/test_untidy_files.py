"""Files as people and Windows write them give the same result as clean ones, or name what is wrong."""

import json
import re
from pathlib import Path

import pytest

from policyloop import ConfigError
from policyloop.hw.servos import calibration
from policyloop.hw.servos.description import SHIPPED, describe
from policyloop.robot.config import userfile
from policyloop.robot.config.compose import compose, to_plain
from policyloop.robot.data import layout, tables
from tests.compatibility.test_stored_files import STORED

ARM = describe("so101")
ENTRY = {"drive_mode": 0, "homing_offset": -12, "range_min": 900, "range_max": 3000}
ENTRIES = {name: {"id": joint.id, **ENTRY} for name, joint in ARM.joints.items()}
ENTRIES["gripper"]["range_max"] = 2300
CALIBRATION = json.dumps(ENTRIES, indent=1)
FILES = {
    "arm.json": (CALIBRATION, lambda path: calibration.load(path, ARM)),
    "so101.yaml": ((SHIPPED / "so101.yaml").read_text(), lambda path: describe(str(path))),
    "mine.yaml": (
        "strategy: sync\nsafety:\n  stale_limit_s: 3\n",
        lambda path: to_plain(compose("eval", ["--config", str(path)])),
    ),
    layout.INFO: (
        (STORED / "run/dataset" / layout.INFO).read_text(),
        lambda path: layout.read_info(path.parents[1]),
    ),
    "tasks.jsonl": ('{"task": "é\u2028"}\n{"task": "b"}\n', tables.read_lines),
}
WORDS = 'gripper"|range_min|max_speed|bus|feetech|sts3215|baud|safety|stale_limit_s|sync|total_frames|dtype'


def written(folder, name, data):
    (path := Path(folder, "my files é", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", FILES)
def test_capitals_line_ends_and_encodings_change_nothing(tmp_path, name):
    text, read = FILES[name]
    clean = read(written(tmp_path, name, text.encode()))
    untidy = re.sub(WORDS, lambda word: word[0].upper(), text).replace("\n", "\r\n")
    untidy = untidy.replace(": ", ":\xa0") if name.endswith(".yaml") else untidy
    for encoding in ("utf-8-sig", "utf-16"):
        assert read(written(tmp_path, name, untidy.encode(encoding))) == clean


BASED = "format: 1\nbase: so101\n"


@pytest.mark.parametrize(
    ("name", "clean", "typed"),
    [
        ("mine.yaml", "seed: 19", "seed: 019"),
        (
            "mine.yaml",
            "{clock: wall, max_ticks: 5, horizon: 2}",
            "{clock: Wall, max_ticks: '5', horizon: 2.0}",
        ),
        ("mine.yaml", "out: runs/a", "out: runs/a\xa0# from a web page"),
        ("mine.yaml", "safety: {stale_limit_s: 0.5}", "safety:\n\xa0\xa0stale_limit_s: +.5"),
        (
            "mine.yaml",
            "defaults: [monitor: rules]",
            "defaults: [monitor: rules]\nmonitor:\n  # horizon: 2\nlink:",
        ),
        ("so101.yaml", BASED + "joints: {gripper: {id: 10}}", BASED + "joints: {Gripper: {id: 010}}"),
        ("so101.yaml", BASED + "park_pose: {wrist_roll: -0.5}", BASED + "park_pose: {Wrist_Roll: -.5}"),
        (
            "so101.yaml",
            BASED + "joints: {elbow_flex: {sign: -1, settings: {p_gain: 32}}}",
            BASED + "joints: {elbow_flex: {sign: -1.0, settings: {P_Gain: 032}}}",
        ),
    ],
)
def test_yaml_means_what_its_writer_meant(tmp_path, name, clean, typed):
    _, read = FILES[name]
    assert read(written(tmp_path, name, typed.encode())) == read(written(tmp_path, name, clean.encode()))


def test_text_that_looks_like_a_number_survives_saving(tmp_path):
    values = {"options": ["09", "1e3", "-.5", "1:30", "a\xa0b", 1e-5, -9]}
    assert userfile.load(written(tmp_path, "saved.yaml", userfile.dump(values).encode())).values == values


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("arm.json", '"id": 3,', '"id": 3, "range_min": 5,', "'range_min' appears twice"),
        ("arm.json", '"id": 3,', '"id": 3, "Range_Min": 5,', "'elbow_flex'.*'range_min' appears twice"),
        ("arm.json", '"id": 3,', '"id": "three",', "'elbow_flex'.*id"),
        (layout.INFO, '"fps": 30', '"fps": Infinity', "fps"),
        (layout.INFO, '"dtype": "video"', '"dtype": 5', r"features\['observation.images.front'\]\.dtype"),
        ("so101.yaml", "wrist_flex: 1.25", "wrist_flex: down", r"park_pose\['wrist_flex'\]"),
        ("so101.yaml", "id: 5", "id: 5\n    ID: 7", "'id' appears twice"),
        ("mine.yaml", "strategy: sync", "seed: 1\nSeed: 2", "'seed' appears twice"),
        ("mine.yaml", "_s: 3", "_s: 3\n  Stale_Limit_S: 4", "'stale_limit_s' appears twice"),
        ("mine.yaml", "_s: 3", "_s: 1:30", "stale_limit_s.*1:30"),
        ("mine.yaml", "strategy: sync", "instruction: go: now", "line 1.*instruction.*quotes"),
        ("mine.yaml", "strategy: sync", "seed: &a [*a]", "recursive"),
        ("mine.yaml", "strategy: sync", "link: null", "'link' holds keys"),
    ],
)
def test_an_ambiguous_file_is_named_with_its_key(tmp_path, name, old, new, cause):
    text, read = FILES[name]
    with pytest.raises(ConfigError, match=f"{name}.*{cause}"):
        read(written(tmp_path, name, text.replace(old, new).encode()))
