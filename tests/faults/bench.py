"""Real commands in a folder of their own, and a watch on what they send, store and leave behind."""

import os
import pty
import select
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from policyloop import Dataset
from tests.commands import COMMAND, results
from tests.faults import parts

SOAK = os.environ.get("POLICYLOOP_SOAK") == "1"
PATIENCE_S = 300
ARM = ("--config-dir", "mine", "backend=arm", "confirm=false", "stop_file=STOP")
MODEL = ("--config-dir", "mine", "backend=model")


def policy(function="creep"):
    return "policy=python", f"policy.target={parts.__file__}:{function}"


def until(condition, *commands):
    """Wait for a true value. Each of `commands` must stay alive meanwhile."""
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        for command in commands:
            assert command.running or condition(), command.output
        assert time.monotonic() < deadline, [command.output for command in commands]
        time.sleep(0.02)
    return found


class Command(subprocess.Popen):
    """A process group whose output goes to a terminal. With `attended`, it reads keys from there too."""

    def __init__(self, arguments, attended, **options):
        self._master, slave = pty.openpty()
        self._output, self._heard = b"", Counter()
        stdin = slave if attended else subprocess.DEVNULL
        super().__init__(
            arguments, stdin=stdin, stdout=slave, stderr=slave, start_new_session=True, **options
        )
        os.close(slave)

    @property
    def output(self):
        with suppress(OSError):  # The terminal's other end has closed.
            while select.select([self._master], [], [], 0)[0]:
                self._output += os.read(self._master, 1 << 16)
        return self._output.decode(errors="replace")

    @property
    def running(self):
        _ = self.output  # A full terminal would block it.
        return self.poll() is None

    def hears(self, text):
        """Whether `text` has been printed since this was last asked."""
        before, self._heard[text] = self._heard[text], self.output.count(text)
        return self._heard[text] > before

    def type(self, keys):
        os.write(self._master, keys.encode())

    def interrupt(self):
        """As Ctrl-C does, to the whole group."""
        os.killpg(self.pid, signal.SIGINT)

    def ends(self, status, *words):
        until(lambda: not self.running)
        assert self.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        assert all(word in self.output for word in words), self.output

    def close(self):
        self.wait()
        os.close(self._master)


class Bench:
    """Its processes are known by their working directory, which orphans keep too."""

    def __init__(self, folder, temporary):
        self.folder, self.temporary = folder.resolve(), temporary
        self._commands, self._shared = [], set()
        (folder / "mine/backend").mkdir(parents=True)
        for name in ("arm", "model"):
            node = f"_target_: {parts.__file__}:Logged{name.title()}\nlog: commands.bin\n"
            (folder / f"mine/backend/{name}.yaml").write_text(node)

    def start(self, *arguments, attended=False, wrapper=()):
        environment = {
            "TMPDIR": str(self.temporary),
            "TERM": "dumb",
            "COLUMNS": "500",
            "OMP_NUM_THREADS": "1",
        }
        command = Command(
            [*wrapper, *COMMAND, *arguments], attended, cwd=self.folder, env=os.environ | environment
        )
        self._commands.append(command)
        return command

    def serve(self, *keys, address="tcp://127.0.0.1:*"):
        server = self.start("serve", f"bind={address}", *keys)
        until(lambda: "\n" in server.output.partition("policy.address=")[2], server)
        return server, server.output.partition("policy.address=")[2].split()[0]

    def sent(self):
        """A row for each command that the arm was given: the time, then the joints."""
        log = self.folder / "commands.bin"
        data = log.read_bytes() if log.exists() else b""
        return np.frombuffer(data[: len(data) // 32 * 32]).reshape(-1, 4)

    def processes(self, named=""):
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (path / "cwd").readlink() == self.folder and named in (path / "cmdline").read_text():
                    found.append(int(path.name))
        return found

    def note_shared_memory(self):
        """Call while the processes live. Other programs use /dev/shm too, so only theirs is looked for."""
        for pid in self.processes():
            with suppress(OSError):
                paths = Path(f"/proc/{pid}/maps").read_text().split()
                paths += [str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()]
                self._shared |= {Path(path) for path in paths if path.startswith("/dev/shm/")}

    def assert_nothing_left(self):
        until(lambda: not self.processes())
        assert not list(self.temporary.iterdir())
        assert not [path for path in self.folder.rglob("*") if path.is_socket()]
        assert not [path for path in self._shared if path.exists()]

    def close(self):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for command in self._commands:
            command.close()


def assert_within_limits(sent):
    """The last command may be a fault's, which stops the arm at once.

    A command that is a period late starts from rest, since the arm has stopped at the one before. The log's
    times are not quite the client's, so half a period is enough here.
    """
    low, high, speed, acceleration = np.transpose(
        [(joint.low, joint.high, joint.max_speed, joint.max_acceleration) for joint in parts.JOINTS]
    )
    joints, slack = sent[:, 1:], 1e-8
    assert ((low - slack <= joints) & (joints <= high + slack)).all()
    assert (np.abs(np.diff(joints, axis=0)) <= speed / parts.RATE_HZ + slack).all()
    steps, most = np.diff(joints[:-1], axis=0), acceleration / parts.RATE_HZ**2 + slack
    is_late = np.diff(sent[:-1, 0]) > 1.5 / parts.RATE_HZ
    starts_from_rest = is_late & (np.abs(steps) <= most).all(axis=1)
    assert ((np.abs(np.diff(steps, axis=0)) <= most).all(axis=1) | starts_from_rest[1:]).all()


def listed(out):
    return results(out)["episodes"] if (out / "results.json").exists() else []


def loadable(out, first=0):
    """The dataset's results, once each episode from `first` on has been read to its last frame."""
    if not (out / "dataset/meta/info.json").exists():
        return []
    dataset = Dataset(out)
    for episode in dataset.episodes[first:]:
        rows, frames = dataset.columns(episode.index)["action"], list(dataset.frames(episode.index, "eye"))
        assert len(rows) == len(frames) == episode.length == episode.result["ticks"]
    return [episode.result for episode in dataset.episodes]


def assert_in_agreement(out):
    assert listed(out) == loadable(out)
    assert [episode["seed"] for episode in listed(out)] == list(range(len(listed(out))))
    assert not list(out.rglob("*.tmp"))
