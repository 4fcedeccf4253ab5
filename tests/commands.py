"""Running the real command line in a process of its own, or in the test's."""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO

from policyloop import Dataset
from policyloop.robot.cli.main import main

COMMAND = [sys.executable, "-P", "-m", "policyloop.robot.cli"]


def policyloop(*arguments, cwd=None, status=0):
    done = subprocess.run(
        [*COMMAND, *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def in_process(*arguments, cwd=".", status=0):
    """As `policyloop`, without the seconds that a new interpreter spends on imports."""
    with chdir(cwd), redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        returned = main(arguments)
    assert returned == status, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(arguments, returned, out.getvalue(), err.getvalue())


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def served(*arguments):
    with started("serve", "bind=tcp://127.0.0.1:*", *arguments) as server:
        yield server, server.stdout.readline().rpartition("policy.address=")[2].strip()


def results(out):
    return json.loads((out / "results.json").read_text())


def wait_for_episodes(out, count, child):
    deadline = time.monotonic() + 300
    while not (out / "results.json").exists() or len(results(out)["episodes"]) < count:
        assert child.poll() is None, child.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def actions_by_seed(out):
    dataset = Dataset(out)
    return {
        episode.result["seed"]: dataset.columns(episode.index)["action"].tolist()
        for episode in dataset.episodes
    }


class Terminal:
    """The command on a pseudo-terminal, as over SSH."""

    def __init__(self, *arguments):
        self.master, self.slave = pty.openpty()
        self.mode, self.screen = termios.tcgetattr(self.slave), ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.child = subprocess.Popen([*COMMAND, *arguments], **streams, start_new_session=True)

    def expect(self, text, then=""):
        """Wait for `text`, and type `then`."""
        deadline = time.monotonic() + 300
        while text not in self.screen:
            if select.select([self.master], [], [], 0.1)[0]:
                self.screen += os.read(self.master, 65536).decode(errors="replace")
            else:
                assert self.child.poll() is None and time.monotonic() < deadline, self.screen
        self.screen = self.screen.partition(text)[2]
        os.write(self.master, then.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()
        os.close(self.master)
        os.close(self.slave)
