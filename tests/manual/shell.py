"""A real shell, with a home folder of its own."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

# Like zsh, failglob refuses brackets that are not quoted.
_BASH = ("bash", "-O", "failglob", "-c")
_PATIENCE_S = 900


def _environment(home):
    # These would lead out of the scratch folder, or to someone's server.
    foreign = ("XDG_CACHE_HOME", "HF_", "POLICYLOOP_API_KEY", "RAY_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | {"HOME": str(home), "PATH": path, "TERM": "dumb", "COLUMNS": "200"}


def words(command, home):
    """What the shell would pass to the program, which is not run."""
    assert not re.search(r"[;|&<>`]|\$\(", command), f"Show one plain command a line: {command}"
    line = [*_BASH, rf"printf '%s\0' {command}"]
    done = subprocess.run(line, cwd=home, env=_environment(home), capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stderr}Quote it, or zsh refuses: {command}"
    return done.stdout.split("\0")[:-1]


class Terminal:
    """One command on a pseudo-terminal. `answers` maps a prompt to a function that gives the keys to type."""

    def __init__(self, command, home, answers):
        self.command, self.screen, self._answers, self._answered = command, "", answers, 0
        self._master, self._slave = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self._child = subprocess.Popen(
            [*_BASH, f"exec {command}"], cwd=home, env=_environment(home), start_new_session=True, **streams
        )

    def expect(self, pattern):
        """Its first group, once it is on the screen."""
        self._watch(lambda: re.search(pattern, self.screen))
        found = re.search(pattern, self.screen)
        assert found, self._story()
        return found[1]

    def finish(self, *statuses):
        self._watch(lambda: False)
        print(self._story())
        assert self._child.returncode in statuses and "Traceback" not in self.screen, self._story()

    def idle(self, seconds):
        """A program whose output is not read would stop."""
        end = time.monotonic() + seconds
        self._watch(lambda: time.monotonic() > end)

    def interrupt(self):
        """Ctrl-C, to something that must still be running."""
        assert self._child.poll() is None, self._story()
        os.killpg(self._child.pid, signal.SIGINT)
        self.finish(130)

    def close(self):
        self._child.kill()
        self._child.wait()
        os.close(self._master)
        os.close(self._slave)

    def _watch(self, done):
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            assert time.monotonic() < deadline, self._story()
            ended = self._child.poll() is not None
            if select.select([self._master], [], [], 0.05)[0]:
                self.screen += os.read(self._master, 65536).decode(errors="replace")
                self._answer()
            elif ended:
                return

    def _answer(self):
        for prompt, keys in self._answers.items():
            if prompt in self.screen[self._answered :]:
                self._answered = len(self.screen)
                os.write(self._master, keys(self).encode())

    def _story(self):
        return f"$ {self.command}\n{self.screen[-4000:]}\nExit status: {self._child.poll()}"
