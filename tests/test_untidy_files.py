"""Files as people and Windows write them give the same result as clean ones, or name what is wrong."""

import json
import re
from pathlib import Path

import pytest

from hw.servos import calibration
from hw.servos.description import SHIPPED, describe
from robot import ConfigError
from robot.cli.config import compose, to_plain
from robot.data import contents, layout
from tests.compatibility.test_stored_files import STORED

ARM = describe("so101")
ENTRY = {"drive_mode": 0, "homing_offset": -12, "range_min": 900, "range_max": 3000}
CALIBRATION = json.dumps({name: {"id": joint.id, **ENTRY} for name, joint in ARM.joints.items()}, indent=1)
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
    "tasks.jsonl": ('{"task": "é\u2028"}\n{"task": "b"}\n', contents.read_lines),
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


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("arm.json", '"id": 3,', '"id": 3, "range_min": 5,', "'range_min' appears twice"),
        ("arm.json", '"id": 3,', '"id": 3, "Range_Min": 5,', "'elbow_flex'.*'range_min' appears twice"),
        ("arm.json", '"id": 3,', '"id": "three",', "'elbow_flex'.*id"),
        (layout.INFO, '"fps": 30', '"fps": Infinity', "fps"),
    ],
)
def test_an_ambiguous_file_is_named_with_its_key(tmp_path, name, old, new, cause):
    text, read = FILES[name]
    with pytest.raises(ConfigError, match=f"{name}.*{cause}"):
        read(written(tmp_path, name, text.replace(old, new).encode()))
