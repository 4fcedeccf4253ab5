import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

import policyloop as pl
from policyloop.robot.cli.main import main
from tests import toys
from tests.fakes import ARM, Planned, PointArm, PointRobot, creeping
from tests.toys import Homing, Toy, content, is_running, toy_keys

ROOT = Path(__file__).parents[3]


class Calls(pl.Subscriber):
    """Holds a lock, so it could never be sent to a worker."""

    def __init__(self, file=None):
        self.calls, self._file, self._lock = [], file, threading.Lock()

    def on_episode_start(self, robot, episode):
        self.calls.append(["start", episode.seed])

    def on_step(self, step):
        self.calls.append([step.tick, step.sent.tolist(), int(step.observation.images["eye"].sum())])

    def on_episode_end(self, episode, error):
        self.calls.append(["end", episode.success])

    def close(self):
        Path(self._file).write_text(json.dumps(self.calls))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    notes, calls = tmp_path_factory.mktemp("serial"), Calls()
    results = pl.evaluate(Toy(notes), Homing(notes), episodes=3, out=notes / "run", subscribers=[calls])
    return results, notes / "run", calls.calls


def test_the_folder_is_the_commands_and_report_and_compare_accept_it(serial, tmp_path, capsys):
    results, folder, _ = serial
    assert isinstance(results, pl.Results) and results.summary.episodes == 3
    assert main(["eval", *toy_keys(tmp_path), "episodes=3", "out=typed"]) == 0
    assert content(folder) == content(tmp_path / "typed")
    assert main(["compare", str(folder), "typed"]) == 0
    assert main(["report", str(folder), "out=page"]) == 0
    assert "Undecided after 3 pairs" in capsys.readouterr().out


def test_it_is_silent_and_works_from_a_thread(capfd):
    handler = signal.getsignal(signal.SIGINT)
    seen = []
    watch = [lambda step: seen.append(signal.getsignal(signal.SIGINT))]
    evaluate = partial(
        pl.evaluate, PointRobot, creeping, episodes=1, max_ticks=3, record=False, subscribers=watch
    )
    with ThreadPoolExecutor() as pool:
        assert pool.submit(evaluate).result().episodes[0].ticks == evaluate().episodes[0].ticks == 3
    assert set(seen) == {handler}
    assert capfd.readouterr() == ("", "")
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.slow
def test_workers_give_the_serial_results_and_calls_and_carry_on_a_serial_run(serial, tmp_path):
    _, folder, expected = serial
    calls = Calls()
    evaluate = partial(pl.evaluate, partial(Toy, tmp_path), Homing(tmp_path), out="run", subscribers=[calls])
    evaluate(episodes=1)
    assert len(evaluate(episodes=3, workers=2, resume=True).episodes) == 3
    assert content(tmp_path / "run") == content(folder)
    assert calls.calls == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"horizon": 2}, "horizon was None and is now 2"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"motion": pl.MotionSettings(approach_speed=0.5)}, "motion.approach_speed was 0.2"),
        ({"mapping": pl.Mapping(image_size=(8, 8))}, "mapping.plain.size"),
        ({"gain": 0.5}, "policy.gain was 0.9 and is now 0.5"),
        ({"notes": "run"}, "backend.notes was . and is now run"),
    ],
)
def test_a_resume_notices_changed_settings(change, named):
    def evaluate(notes=".", gain=0.9, **options):
        return pl.evaluate(Toy(notes), Homing(".", gain), out="run", record=False, **options)

    evaluate(episodes=1)
    with pytest.raises(pl.ConfigError, match=named) as refusal:
        evaluate(resume=True, **change)
    assert "--config" not in str(refusal.value)
    assert len(evaluate(episodes=2, resume=True, motion=pl.MotionSettings()).episodes) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": True}, "resume=True needs `out`"),
        ({"out": "taken"}, "Add resume=True to carry it on, or choose another `out`"),
        ({"episodes": 0}, "episodes"),
        ({"workers": 2, "clock": "wall"}, "clock='virtual', not wall. Leave out `workers`"),
        ({"workers": 2, "backend": PointArm}, "simulated backend"),
        ({"workers": 2, "backend": lambda: PointRobot()}, "`backend` cannot be sent.*functools.partial"),
        ({"workers": 2, "policy": creeping()}, "`policy` cannot be sent.*shipped name"),
        ({"policy": "pick_plaice"}, "The shipped ones are: conveyor, pick_place, push"),
        ({"policy": lambda request: request.state}, "`policy` must be a Policy"),
        ({"policy": None}, "needs a `policy`"),
        ({"backend": "sim"}, "`backend` must be a Backend"),
        ({"judge": lambda: True}, "Leave out `reset_scene` and `judge`"),
    ],
)
def test_refusals_speak_of_arguments(options, message):
    Path("taken").mkdir()
    Path("taken/config.yaml").touch()
    with pytest.raises(pl.ConfigError, match=message):
        pl.evaluate(**{"backend": PointRobot, "policy": creeping, "max_ticks": 3} | options)
    assert not Path("runs").exists()


def test_the_command_speaks_of_keys(capsys):
    assert main(["eval", "resume=true"]) == 2
    assert "resume=true needs out=," in capsys.readouterr().err


@pytest.mark.slow
def test_a_configuration_keeps_its_keys_unless_an_argument_is_passed(serial, tmp_path):
    config, calls = pl.load_config(*toy_keys(tmp_path), "episodes=3"), Calls()
    assert len(pl.evaluate(config, out="run", episodes=1, subscribers=[calls]).episodes) == 1
    pl.evaluate(config, out=Path("run"), resume=True, subscribers=[calls])
    assert content(tmp_path / "run") == content(serial[1]) and calls.calls == serial[2]
    with pytest.raises(pl.ConfigError, match="give `horizon` to load_config"):
        pl.evaluate(config, horizon=2)


@pytest.mark.slow
def test_a_command_takes_subscribers_which_may_change_on_a_resume_and_follow_workers(serial, tmp_path):
    command = ["eval", *toy_keys(tmp_path), "out=run", "resume=true"]
    Path("mine.py").write_text("def note(step):\n    open('ticks', 'a').write('.')\n")
    assert main([*command, "episodes=1", "subscribers=[mine.py:note]"]) == 0
    assert len(Path("ticks").read_text()) == serial[0].episodes[0].ticks
    node = f"{{_target_:'{__file__}:Calls',file:calls.json}}"
    assert main([*command, "episodes=3", "workers=2", f"subscribers=[{node}]"]) == 0
    assert json.loads(Path("calls.json").read_text()) == serial[2][serial[2].index(["start", 1]) :]
    assert main([*command, "subscribers=[3]"]) == 2


def on_arm(arm, **options):
    policy = Planned(lambda request: request.state + np.zeros((16, 1)) + [0.01, 0, 0], ARM)
    keys = {
        "clock": arm.time,
        "max_ticks": 5,
        "episodes": 2,
        "record": False,
        "stop_file": "STOP",
        "out": "run",
    }
    return pl.evaluate(arm, policy, **keys | options)


def test_an_arm_needs_someone_to_reset_and_judge():
    with pytest.raises(pl.ConfigError, match="Pass both `reset_scene` and `judge`"):
        on_arm(arm := PointArm())
    with pytest.raises(pl.ConfigError, match="`max_ticks`"):
        on_arm(arm, reset_scene=print, judge=lambda: True, max_ticks=None)
    assert not arm.commands
    assert len(on_arm(PointArm(unattended=True)).episodes) == 2


def test_functions_reset_and_judge_while_the_arm_is_held():
    events, verdicts = [], [False, True]

    def judge():
        events.append("judge")
        return verdicts.pop()

    results = on_arm(arm := PointArm(), reset_scene=lambda: events.append("reset"), judge=judge)
    assert events == ["reset", "judge"] * 2
    assert [episode.success for episode in results.episodes] == [True, False]
    np.testing.assert_allclose(arm.commands[-1], arm.state)
    with pytest.raises(pl.ConfigError, match="True or False, not 'n'"):
        on_arm(PointArm(), reset_scene=lambda: None, judge=lambda: "n", out="other")


def test_the_stop_file_is_obeyed_while_a_person_resets_the_scene():
    done = threading.Event()

    def reset_scene():
        Path("STOP").touch()
        done.wait()

    with pytest.raises(pl.Fault) as fault:
        on_arm(arm := PointArm(), reset_scene=reset_scene, judge=lambda: True)
    done.set()
    assert fault.value.reason is pl.StopReason.STOP_INPUT
    np.testing.assert_allclose(arm.state, PointArm().state)


def test_compare_takes_results_and_folders(serial, tmp_path, caplog):
    results, folder, _ = serial
    worse = pl.evaluate(
        Toy(tmp_path), Homing(tmp_path, 1.0), episodes=3, max_ticks=2, out="worse", record=False
    )
    assert pl.compare(worse, results).wins == pl.compare("worse", folder).wins == {"A": 0, "B": 2}
    assert "not set the same task" in caplog.text
    elsewhere = pl.evaluate(Toy(tmp_path), Homing(tmp_path), episodes=1, seed=9, record=False)
    with pytest.raises(pl.ConfigError, match=r"A has seeds 9 to 9.*the same `seed`"):
        pl.compare(elsewhere, folder)


@pytest.mark.parametrize("protocol", ["policyloop", "openpi", "groot"])
def test_serve_answers_until_it_is_closed(protocol, tmp_path):
    servers = SimpleQueue()
    with ThreadPoolExecutor() as pool:
        served = pool.submit(
            pl.serve, partial(Homing, tmp_path), "127.0.0.1:*", protocol=protocol, on_ready=servers.put
        )
        server = servers.get(timeout=60)
        try:
            if protocol == "policyloop":
                assert pl.run_episode(Toy(tmp_path), server.address).success
        finally:
            server.close()
        assert served.result(timeout=60) is None


def test_shipped_parts_load_by_name_or_folder():
    monitor = pl.load_monitor("push", false_alarm_rate=0.2)
    assert pl.load_monitor(monitor.folder).folder.name == "push" and monitor.false_alarm_rate == 0.2
    assert isinstance(pl.load_corrector("conveyor"), pl.ResidualCorrector)
    assert isinstance(pl.load_policy(f"{ROOT}/examples/function_policy.py:wave", swing=0.1), pl.Policy)
    with pytest.raises(pl.ConfigError, match=r"The shipped ones are: conveyor\.$"):
        pl.load_corrector("push")
    Path("push").mkdir()
    Path("push/monitor.json").touch()
    with pytest.raises(pl.ConfigError, match="both a shipped monitor and a folder"):
        pl.load_monitor("push")


def test_a_policy_process_serves_every_caller_and_ends_with_its_block(serial, tmp_path):
    with pl.PolicyProcess(f"{toys.__file__}:Homing", notes=str(tmp_path)) as policy:
        assert pl.run_episode(Toy(tmp_path), policy).ticks == serial[0].episodes[0].ticks
        pl.Controller(toys.SPEC, policy, clock="virtual").close()
        assert pl.evaluate(Toy(tmp_path), policy, episodes=2, record=False).summary.episodes == 2
    [pid] = Path("loads").read_text().split()
    assert not is_running(int(pid))
    with pytest.raises(pl.ConfigError, match="closed"):
        pl.run_episode(Toy(tmp_path), policy)


SCRIPT = """
import policyloop as pl
from tests.toys import Homing, Toy

class Mine(Toy):
    def __init__(self):
        super().__init__(".")

def policy():
    return Homing(".")

if {guard}:
    with pl.PolicyProcess(policy) as process:
        print(pl.evaluate(Mine, process, episodes=2, workers=2, record=False).summary.episodes)
"""


@pytest.mark.parametrize(("guard", "printed"), [("__name__ == '__main__'", "2\n"), ("True", "")])
@pytest.mark.slow
def test_factories_of_a_script_reach_other_processes_only_if_it_is_guarded(guard, printed):
    Path("script.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})" + SCRIPT.format(guard=guard))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout == printed, done.stderr
    assert printed or "Put what the script does under `if __name__ == '__main__':`" in done.stderr


class Reaching(pl.Policy):
    spec = creeping().spec

    def __init__(self, goal):
        self.goal = goal

    def plan(self, request):
        return np.zeros((4, 3)) + self.goal


def test_a_resume_notices_another_array_in_the_policy():
    options = {"out": "run", "record": False, "max_ticks": 2, "resume": True}
    pl.evaluate(PointRobot, Reaching(np.array([0.5])), episodes=1, **options)
    with pytest.raises(pl.ConfigError, match="goal"):
        pl.evaluate(PointRobot, Reaching(np.array([-0.5])), episodes=2, **options)
    with pytest.raises(pl.ConfigError, match="Python objects"):
        pl.load_config("run")


@pytest.mark.slow
def test_a_policy_file_in_a_subfolder_imports_the_projects_modules_in_another_process():
    Path("lab_constants.py").write_text("GOAL = 0.25")
    Path("mine").mkdir()
    Path("mine/act.py").write_text("import lab_constants\ndef act(request): return [lab_constants.GOAL] * 3")
    with pl.PolicyProcess(pl.load_policy("mine/act.py:act")) as policy:
        pl.run_episode(robot := PointRobot(), policy, max_ticks=2)
    assert robot.state.tolist() == [0.25] * 3
