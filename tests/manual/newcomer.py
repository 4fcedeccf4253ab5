"""Someone who follows a page from top to bottom, in a scratch folder that is also their home."""

import re
import shlex
import shutil
from contextlib import ExitStack, chdir, closing

from policyloop.robot.config.compose import compose, to_plain
from policyloop.robot.config.grid import expand
from policyloop.robot.config.overrides import SWEEP_OPTIONS
from tests.manual.exceptions import entry_for
from tests.manual.hardware import OPERATOR, plugged_in
from tests.manual.pages import ROOT
from tests.manual.shell import Terminal, words
from tests.manual.shrinking import smaller
from tests.owners import unboxed

RUNNABLE = re.compile(r"policyloop |python examples/|ls |cp ")
_READY = {"serve": r"policy\.address=(\S+)\s", "console": r"Open (\S+)\s", "twin": r"twin is at (\S+),"}
"""What a command that runs until Ctrl-C prints once it is up."""
_UNDECIDED = 3


def composed(command, home):
    """A `policyloop` command's name and configuration. Of a sweep's cells, the first is given."""
    name, *arguments = words(command, home)[1:]
    with chdir(home):
        if set(arguments) & set(SWEEP_OPTIONS):
            return name, expand([word for word in arguments if word not in SWEEP_OPTIONS])[0].config
        return name, compose(name, arguments)


def save(home, name, text):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(text)


def require_stand_ins(name, config):
    """Nothing that is run may reach for a machine or a device that the test has not set up."""
    plain = to_plain(config)
    devices = set(re.findall(r"/dev/(tty\w+|video\d+|input)", str(plain))) - {"ttyACM0", "ttyACM1"}
    remote = re.findall(r"'address': '[^']+'", str(plain | {"policy": None}))
    assert not devices and not remote and plain.get("executor") != "ray", (
        f"`{name}` has no stand-in for this."
    )


class Newcomer(ExitStack):
    def __init__(self, home, size):
        super().__init__()
        self._home, self._size, self._answers = home, size, dict(OPERATOR)
        self._running = {}
        """By slot: a terminal, and the address that it really has."""
        shutil.copytree(ROOT / "examples", home / "examples")

    def follow(self, blocks):
        for block in blocks:
            if block.file:
                save(self._home, block.file, self._rewired(block.text))
            if block.language == "python":
                self._run_python(block)
            for command in block.commands:
                if entry_for(command) is None:
                    self.type(command)

    def type(self, command):
        assert RUNNABLE.match(command), f"Neither run nor listed in exceptions.py: {command}"
        command = self._rewired(command)
        if not command.startswith("policyloop ") or re.search(r" --(help|version)$", command):
            return self._open(command).finish(0)
        if command == "policyloop setup":
            self._answers |= self.enter_context(unboxed(self._home / "twins"))[1]
            command += " ports=twins"
        name, config = composed(command, self._home)
        require_stand_ins(name, config)
        keys = [*smaller(name, config, self._size), *self._addresses(name, config)]
        command = f"{command} {shlex.join(keys)}"
        if name in _READY:
            return self._start(_slot(name, config), command, _READY[name])
        return self._open(command).finish(0, *([_UNDECIDED] if config.get("gate") else []))

    def leave(self):
        while self._running:
            self._running.popitem()[1][0].interrupt()

    def _start(self, slot, command, ready):
        if slot in self._running:
            self._running.pop(slot)[0].interrupt()
        terminal = self._open(command)
        self._running[slot] = terminal, terminal.expect(ready)

    def _addresses(self, name, config):
        """Servers take any free port, and a client dials only the one that stands in for the page's."""
        if name in ("serve", "console"):
            return ["bind=127.0.0.1:*" if name == "serve" else "console.port=0"]
        if "address" not in (config.get("policy") or {}):
            return []
        ports = [address.rpartition(":")[2] for address in config.policy.address.split(",")]
        assert set(ports) <= set(self._running), f"The page has started no server on one of {ports}."
        return [f"policy.address={','.join(self._running[port][1] for port in ports)}"]

    def _run_python(self, block):
        save(self._home, name := block.file or "block.py", block.text)
        link = [self._running["console"][1]] if "sys.argv" in block.text else []
        self._open(shlex.join(["python", name, *link])).finish(0)

    def _rewired(self, text):
        if "/dev/" in text and not (self._home / "dev").exists():
            self._answers |= self.enter_context(plugged_in(self._home))
        return text.replace("/dev/", f"{self._home}/dev/")

    def _open(self, command):
        return self.enter_context(closing(Terminal(command, self._home, self._answers)))


def _slot(name, config):
    """What it occupies on the page. The reader ends the one before that had the same."""
    if name != "serve":
        return config.get("port", name)
    return str(config.bind or (8000 if config.protocol == "openpi" else 5555)).rpartition(":")[2]
