"""`_target_` in a project that has its own `robot.py`, `sim/`, `policies/` and `configs/`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import COMMAND

STORED = Path(__file__).parents[2] / "compatibility/format_1/run/config.yaml"
PROJECT = {
    "robot.py": """
import pathlib
import numpy as np
import policyloop as pl

pathlib.Path(__file__).with_name("imported").touch()
GAIN = 0.5

class MyArm(pl.Backend):
    simulated, max_ticks, instruction = True, 3, "stay"
    spec = pl.RobotSpec(name="mine", rate_hz=30, state=(pl.Channel("a"),), action=(pl.Channel("a"),))

    def reset(self, seed): ...
    def act(self, action): ...
    def observe(self):
        return pl.Observation(np.zeros(1), {}, 0)

class Controller: ...
""",
    "sim/my_task.py": "ROWS = 4\nclass Task: ...",
    "sim/backend.py": "class MyBackend: ...",
    "sim/expert.py": "class ExpertPolicy: ...",
    "policies/mine.py": """
import numpy as np
import robot
from sim import my_task

def plan(request):
    return np.tile(request.state * robot.GAIN, (my_task.ROWS, 1))
""",
    "configs/lab.yaml": "seed: 1",
    "my_policy.py": "import robot\nfrom policies.mine import plan\nassert robot.GAIN",
    "released_style/robot.py": "from robot import Backend\nclass Arm(Backend): ...",
}
LOCATE = """
import inspect, json, sys
from policyloop.robot.config.targets import locate
print(json.dumps([inspect.getfile(locate(target)) for target in sys.argv[1:]]))
"""
KEYS = ["backend={_target_:robot.MyArm}", "policy=python", "episodes=2", "record=false"]
PATIENCE = ["link.connect_timeout_s=60", "link.request_timeout_s=60"]


class Project:
    def __init__(self, root, layout):
        self.root, self.env = root / "project", dict(os.environ)
        files = {self.root / name: text for name, text in PROJECT.items()}
        if layout == "packages beside Robot Framework":
            files |= {self.root / name / "__init__.py": "" for name in ("sim", "policies", "configs")}
            files[root / "site/robot/__init__.py"] = "raise SystemExit('Robot Framework was imported.')"
            paths = [str(root / "site"), self.env.get("PYTHONPATH")]
            self.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def run(self, *command, cwd=None):
        done = subprocess.run(
            command, cwd=cwd or self.root, env=self.env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def owners(self, *targets, flags=()):
        files = json.loads(self.run(sys.executable, *flags, "-c", LOCATE, *targets))
        return ["user" if Path(file).is_relative_to(self.root) else "policyloop" for file in files]


@pytest.fixture(params=["plain folders", "packages beside Robot Framework"])
def project(request, tmp_path):
    return Project(tmp_path.resolve(), request.param)


@pytest.mark.parametrize("flags", [(), ("-P",)], ids=["on the path", "working directory"])
def test_each_name_finds_its_owner(project, flags):
    ours = [
        "robot.control.strategies.Async",
        "robot.control.monitors.tracking.TrackingError",
        "robot.SafetySettings",
        "policies.python:python_policy",
        "hw.leaders.Leaders",
    ]
    assert project.owners(*ours, flags=flags) == ["policyloop"] * len(ours)
    assert not (project.root / "imported").exists()
    theirs = [
        "robot.MyArm",
        "robot.Controller",
        "sim.my_task.Task",
        "sim.backend.MyBackend",
        "sim.expert.ExpertPolicy",
        "policies.mine:plan",
        "my_policy:plan",
    ]
    assert project.owners(*theirs, *ours, flags=flags) == ["user"] * len(theirs) + ["policyloop"] * len(ours)


def test_a_file_named_robot_can_still_import_the_released_name(project):
    targets = ("released_style/robot.py:Arm", "my_policy.py:plan")
    assert project.owners(*targets, flags=["-P"]) == ["user", "user"]


@pytest.mark.slow
def test_a_stored_run_builds_ours_even_where_the_user_has_the_same_name(project):
    shutil.copy(STORED, project.root / "old.yaml")
    keys = ["--config", "old.yaml", "episodes=1", "record=false", *PATIENCE]
    project.run(sys.executable, "-m", "policyloop", "eval", *keys)
    assert not (project.root / "imported").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["policy.target=my_policy.py:plan workers=2", "policy.target=policies.mine:plan"]
)
def test_the_users_modules_reach_the_policys_process_and_workers(project, keys):
    released = "strategy={_target_:robot.control.strategies.Sync}"
    project.run(*COMMAND, "eval", *KEYS, *PATIENCE, released, *keys.split(), "out=run")
    assert len(json.loads((project.root / "run/results.json").read_text())["episodes"]) == 2


@pytest.mark.slow
def test_children_find_the_modules_beside_a_script_that_runs_from_elsewhere(project, tmp_path):
    keys = ["eval", *KEYS, *PATIENCE, "policy.target=policies.mine:plan", "workers=2"]
    script = project.root / "script.py"
    script.write_text(f"from policyloop.robot.cli.main import main\nraise SystemExit(main({keys}))")
    project.run(sys.executable, script, cwd=tmp_path)
