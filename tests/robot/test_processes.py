"""The launcher of child processes, and the folder lock between processes."""

import os

import pytest

from policyloop.robot.lock import lock_folder
from policyloop.robot.processes import ChildProcess

CHILD = """
import pathlib, sys, time
from policyloop.robot.lock import lock_folder
from policyloop.robot.processes import ParentProcess

parent = ParentProcess()
with lock_folder(pathlib.Path.cwd()):
    parent.watch(on_message=lambda message: parent.send(message.upper()))
    parent.send(str("" in sys.path or str(pathlib.Path.cwd()) in sys.path).encode())
    time.sleep(600)
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_busy_child_answers_and_holds_its_folder_until_it_ends(tmp_path, killed):
    (tmp_path / "busy.py").write_text(CHILD)
    (folder := tmp_path / "folder").mkdir()
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    child = ChildProcess("busy", cwd=folder, env=os.environ | {"PYTHONPATH": path})
    try:
        assert child.receive(120) == b"False"
        with pytest.raises(TimeoutError):
            child.receive(0)
        child.send(b"echo")
        assert child.receive(120) == b"ECHO"
        with pytest.raises(BlockingIOError), lock_folder(folder, wait_s=0.05):
            pass
        if killed:
            child.process.kill()
            with pytest.raises(EOFError):
                child.receive(120)
    finally:
        child.stop(grace_s=120)
    assert (child.process.returncode != 0) == killed
    with lock_folder(folder):
        assert not any(folder.iterdir())
