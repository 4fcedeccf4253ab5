"""`policyloop` beside a user's own modules, and the import names of earlier releases."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jedi
import pytest

import policyloop
from policyloop.released import MOVED, PACKAGES, current_name
from policyloop.robot.cli.main import main
from tests.commands import results
from tests.compatibility.surface import pinned

EXAMPLES = Path(__file__).with_name("examples_1")
"""As they were released. They are never edited."""


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_each_released_name_gives_the_same_object():
    pytest.importorskip("trossen_arm", reason="Some of the modules need every extra.")
    targets = {line.partition("_target_=")[2] for line in pinned()}
    modules = {target.rpartition(".")[0] for target in targets if target.startswith(PACKAGES)}
    for name in (*PACKAGES, *MOVED, *(module for module in modules if "lerobot" not in module)):
        assert import_module(name) is import_module(current_name(name))
        assert import_module(name).__spec__.name == current_name(name)
    robot = import_module("robot")
    assert all(getattr(robot, name) is getattr(policyloop, name) for name in policyloop.__all__)


@pytest.mark.parametrize("files", [["{}.py"], ["{}/__init__.py"], ["{}/mine.py"]])
def test_a_users_own_modules_come_first(tmp_path, files):
    write(tmp_path, {file.format(name): "OWN = 1" for name in PACKAGES for file in files})
    own = [
        file.format(name)[:-3].replace("/", ".").removesuffix(".__init__")
        for name in PACKAGES
        for file in files
    ]
    script = f"""
import policyloop as pl, policyloop.hw.combined, policyloop.policies.shipped, {", ".join(own)}
print(pl.Controller.__name__, pl.load_config("backend=so101", "backend.port=x").backend.arm)
print({" + ".join(f"{name}.OWN" for name in own)})
"""
    assert python("-c", script, cwd=tmp_path) == ["Controller", "so101", "5"]


def test_folders_that_are_no_packages_do_not_hide_the_released_names(tmp_path):
    write(tmp_path, {"robot/arm.urdf": "", "hw/flash.py": "OWN = 1"})
    script = (
        "from robot import Step; import hw.flash, hw.combined; print(Step.__name__, hw.combined.__name__)"
    )
    assert python("-c", script, cwd=tmp_path) == ["Step", "policyloop.hw.combined"]


def test_a_checkouts_own_folders_are_not_loaded_twice():
    script = "import robot.spec, policyloop; print(robot.spec.Channel is policyloop.Channel)"
    assert python("-c", script, cwd=Path(__file__).parents[2]) == ["True"]


def test_the_released_module_is_still_the_command(tmp_path):
    assert python("-m", "robot.cli", "--version", cwd=tmp_path)[0] == "policyloop"


def test_python_starts_without_loading_the_stack(tmp_path):
    script = "import sys; print(*[name for name in sys.modules if name.startswith(('policyloop', 'numpy'))])"
    assert sorted(python("-c", script, cwd=tmp_path)) == ["policyloop", "policyloop.released"]


@pytest.mark.parametrize(
    "arguments", ["own_policy.py", "other_servers.py openpi", "other_servers.py starvla"]
)
def test_a_released_example_moves_the_arm(tmp_path, arguments):
    name, *rest = arguments.split()
    assert float(python(EXAMPLES / name, *rest, cwd=tmp_path)[-1]) == pytest.approx(0.5, abs=0.05)


def test_the_released_gymnasium_example_succeeds(tmp_path):
    assert python(EXAMPLES / "gym_env.py", cwd=tmp_path)[-2:] == ["Success:", "True"]


def test_a_released_task_and_policy_file_are_evaluated(tmp_path):
    scene = [f"backend.model={EXAMPLES}/own_scene.xml", "episodes=1", "record=false"]
    task = ["task=python", f"task.target={EXAMPLES}/own_task.py:Touch", "policy=expert"]
    policy = ["policy=python", f"policy.target={EXAMPLES}/function_policy.py:wave", "max_ticks=5"]
    assert main(["eval", *scene, *task, f"out={tmp_path}/task"]) == 0
    assert main(["eval", *scene, *policy, f"out={tmp_path}/policy"]) == 0
    assert results(tmp_path / "task")["episodes"][0]["success"]
    assert results(tmp_path / "policy")["episodes"][0]["ticks"] == 5


def test_an_editor_finds_the_definitions(tmp_path):
    script = jedi.Script(
        "import policyloop as pl\npl.Controller\npl.evaluate", project=jedi.Project(tmp_path)
    )
    found = [script.goto(line, 5, follow_imports=True)[0].module_path.name for line in (2, 3)]
    assert found == ["controller.py", "api.py"]
