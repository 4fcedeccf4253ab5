"""The steps of `policyloop setup`. Each is skipped where the arm shows that it has been done."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from serial.tools.list_ports import comports

from policyloop.hw.cameras import plugged_in
from policyloop.hw.previews import snapshot, thumbnails
from policyloop.hw.servos.calibrate import calibrate
from policyloop.hw.servos.calibration import differences, lerobot_files, load, locate
from policyloop.hw.servos.description import Description, describe
from policyloop.hw.servos.numbering import number_servos, unanswering
from policyloop.hw.servos.servos import connect
from policyloop.robot.dialogue import Dialogue
from policyloop.robot.errors import ConfigError
from policyloop.robot.transport.feed import feed_path

_STABLE_NAMES = Path("/dev/serial/by-id")
_SETTLING_S = 2.0
"""How long the system may take to show that a cable was pulled or plugged in."""


class Guide:
    """`ports` is a folder in which to look for ports, in place of the system's list."""

    def __init__(self, ports: str | None = None) -> None:
        self._folder, self._dialogue = ports and Path(ports).expanduser(), Dialogue()
        self._taken: dict[Path, str] = {}
        if self._folder and not self._folder.is_dir():
            raise ConfigError(f"ports must be a folder, and there is none at {self._folder}.")

    def set_up(self, role: str, node: Mapping[str, Any], new_calibration: Path) -> dict[str, str | None]:
        """Bring one arm from its box to a calibration. Returns the keys that then reach it."""
        arm, say = describe(node["arm"], joints=node.get("joints")), self._dialogue.say
        say(f"\nThe {role} ({arm.name})")
        port = node["port"] or self._find_port(role)
        if (owner := self._taken.setdefault(Path(port).resolve(), role)) != role:
            raise ConfigError(f"{port} is the port of the {owner}, and cannot be that of the {role} too.")
        say(f"The {role} is at {port}.")
        self._number(arm, port)
        is_named = node.get("calibration") or node.get("id")
        path = locate(arm, port, node.get("calibration"), node.get("id")) if is_named else new_calibration
        if held := _held_calibration(arm, port, [path, Path(f"{port}.json"), *lerobot_files(arm)]):
            say(f"Its motors hold the calibration {held}, so that is used.")
        else:
            calibrate("sweep", node["arm"], port, str(path), joints=node.get("joints"), group=None)
        return {"port": port, "calibration": str((held or path).absolute())} | (
            {"id": None} if node.get("id") else {}
        )

    def wants_leader(self) -> bool:
        return not self._dialogue.ask_text("Do you have a leader arm too? [Y/n]").lower().startswith("n")

    def ask_instruction(self) -> str:
        return self._dialogue.ask_text("What is the task, in a sentence? Enter alone leaves that for later.")

    def name_cameras(self, port: str) -> dict[str, str]:
        """Show each camera that is plugged in, and ask what it is called."""
        if feed_path(port).is_socket():
            self._dialogue.say("\nThe twin has cameras of its own.")
            return {}
        self._dialogue.ask("Plug in the cameras.")
        named: dict[str, str] = {}
        for path in plugged_in():
            try:
                self._dialogue.say(thumbnails({path: snapshot(path)}))
            except ConfigError as error:
                self._dialogue.say(f"{error} It is left out.")
                continue
            question = "What is this camera called, such as front or wrist? Enter alone leaves it out."
            while (name := self._dialogue.ask_text(question)) in named or not re.fullmatch(r"[\w-]*", name):
                question = "Give it a name of its own, made of letters, digits and underscores."
            named |= {name: path} if name else {}
        return named

    def _find_port(self, role: str) -> str:
        self._dialogue.ask(f"Plug in the {role}'s power and its USB cable.")
        while True:
            before = self._ports()
            self._dialogue.ask(f"Pull out the {role}'s USB cable.")
            gone = next((gone for now in self._settling() if (gone := before - now)), set())
            if len(gone) == 1:
                break
            found = ", ".join(sorted(before)) or "none"
            problem = "Several ports went away" if gone else f"No port went away. There were: {found}"
            self._dialogue.ask(f"{problem}. Plug it in again, with a cable that carries data.")
        [port], others = gone, before - gone
        self._dialogue.ask("Plug it in again.")
        while not (back := next((back for now in self._settling() if (back := now - others)), set[str]())):
            self._dialogue.ask(f"{port} has not come back. Plug it in again.")
        return port if port in back else min(back)

    def _settling(self) -> Iterator[set[str]]:
        deadline_s = time.monotonic() + _SETTLING_S
        while time.monotonic() < deadline_s:
            yield self._ports()
            time.sleep(0.05)

    def _ports(self) -> set[str]:
        """By the names that survive a restart, where the system has such."""
        if self._folder:
            return {str(path.absolute()) for path in self._folder.iterdir() if path.is_char_device()}
        stable = {str(link.resolve()): str(link) for link in _STABLE_NAMES.glob("*")}
        return {stable.get(port.device, port.device) for port in comports()}

    def _number(self, arm: Description, port: str) -> None:
        while missing := unanswering(arm, port):
            self._dialogue.say(f"No motor answers as {', '.join(missing)}. New motors all have the same id.")
            question = "Give the motors their ids now? If they have them, check the cables and say n. [Y/n]"
            if not self._dialogue.ask_text(question).lower().startswith("n"):
                number_servos(arm, port, self._dialogue)
                self._dialogue.ask("Connect all the motors in a chain, from the board to the hand.")
        self._dialogue.say("Every motor answers to its id.")


def _held_calibration(arm: Description, port: str, candidates: list[Path]) -> Path | None:
    bus = connect(arm, port)
    with closing(bus.port):
        for path in filter(Path.is_file, candidates):
            with suppress(ConfigError):  # It is another kind of arm's, or damaged. A sweep backs it up.
                if not differences(bus, load(path, arm)):
                    return path
    return None
