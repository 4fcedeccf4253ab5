import os

import pytest
from msgspec import Struct

from policyloop import Camera, ConfigError
from policyloop.robot.files import read_json, write_atomically


class Settings(Struct):
    fps: int
    camera: Camera | None = None


def test_writes_into_new_folders_and_leaves_no_draft(tmp_path):
    path = tmp_path / "a b" / "数据" / "results.json"
    write_atomically(path, b"old")
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_keeps_the_old_content(tmp_path, monkeypatch):
    path = tmp_path / "results.json"
    write_atomically(path, b"old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("number", ["30", "30.0", '"30"', '"30.0"'])
def test_reads_json_as_people_write_it(tmp_path, encoding, number):
    path = tmp_path / "settings.json"
    path.write_bytes(f'{{\r\n\t"fps": {number}\r\n}}'.encode(encoding))
    assert read_json(path, Settings) == Settings(30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b'{"fps": 30,\n', "not valid JSON.*line 2"),
        (b'{"fps": "\xff"}', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"fps": 29.5}', r"Expected `int`.*\$.fps"),
        (b"{}", "missing required field `fps`"),
        (b'{"fps": 1, "camera": {"name": "top", "height": 0, "width": 1}}', "height of camera 'top'"),
    ],
    ids=["missing", "cut", "binary", "nested", "fraction", "no key", "invalid value"],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "settings.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(ConfigError, match=f"settings.json.*{cause}"):
        read_json(path, Settings)
