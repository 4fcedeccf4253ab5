"""Emulate an arm's servo bus, with physics behind it, until Ctrl-C.

Faults can also be typed while it runs, such as `silence elbow_flex`.

Examples:
  policyloop twin arm=so101 port=~/twin
  policyloop twin port=~/twins/follower factory=true
  policyloop twin arm=koch port=~/twin drop=0.01
  policyloop twin port=~/twin overload=elbow_flex after_s=5
"""

import math
import os
import select
import shlex
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, structs
from omegaconf import DictConfig

from policyloop.robot.cli.display import console
from policyloop.robot.config.compose import build, settings, to_plain
from policyloop.robot.errors import ConfigError

Chance = Annotated[float, Meta(ge=0, le=1)]
_POLL_S = 0.05
_STDIN = 0


class _Faults(Struct):
    drop: Chance
    corrupt: Chance
    silence: str | None
    overload: str | None
    overheat: str | None
    brown_out: str | None
    old_firmware: str | None
    freeze: str | None
    unplug: bool
    after_s: Annotated[float, Meta(ge=0, le=86_400)] | None

    @property
    def lines(self) -> list[str]:
        """As they would be typed."""
        chosen = {name: value for name, value in structs.asdict(self).items() if value and name != "after_s"}
        return [name if value is True else f"{name} {value}" for name, value in chosen.items()]


def main(config: DictConfig) -> None:
    if sys.platform == "win32":
        raise ConfigError(
            "A twin needs a pseudo-terminal, which Windows lacks. Run it in WSL, or use backend=sim."
        )
    faults = settings(config, _Faults)
    others = (*_Faults.__struct_fields__, "task_name")
    with build({key: value for key, value in to_plain(config).items() if key not in others}) as twin:
        waiting = {line: twin.parse(line) for line in faults.lines}
        if faults.after_s is None:
            while waiting:
                waiting.popitem()[1]()
        console.print(_welcome(config, twin))
        due_s = math.inf
        for line in _typed_lines():
            twin.check()
            if line:
                _obey(twin, line)
            if waiting and due_s == math.inf and any(twin.registers("torque_enable").values()):
                due_s = time.monotonic() + (faults.after_s or 0)
            while waiting and time.monotonic() >= due_s:
                _obey(twin, waiting.popitem()[0])


def _welcome(config: DictConfig, twin: Any) -> str:
    port = shlex.quote(twin.port)
    task = "" if config.get("task_name", "pick_place") == "pick_place" else f" task={config.task_name}"
    state, command = (
        f"its calibration is in {twin.calibration}",
        f"eval backend={config.arm} backend.port={port}{task} policy=flow",
    )
    if config.factory:
        state, command = (
            "its motors are new",
            f"setup backend={config.arm} ports={shlex.quote(str(twin.calibration.parent))}",
        )
    return (
        f"The {config.arm} twin is at {twin.port}, and {state}.\nIn another terminal: policyloop {command}\n"
        f"Here you can type: {', '.join(twin.usage)}. Ctrl-C stops the twin."
    )


def _obey(twin: Any, line: str) -> None:
    try:
        twin.parse(line)()
    except ConfigError as error:
        console.print(str(error), style="yellow")
    else:
        console.print(f"Done: {line}")


def _typed_lines() -> Iterator[str]:
    """Each line of the standard input, and an empty one every so often. It goes on after the input ends."""
    typed, ended = b"", False
    while True:
        if ended or _in_background():
            time.sleep(_POLL_S)
        elif select.select([_STDIN], [], [], _POLL_S)[0]:
            data = _read()
            typed, ended = typed + (data or b"\n"), not data
        *lines, typed = typed.split(b"\n")
        yield from [line.decode("utf-8-sig", errors="replace").strip() for line in lines] or [""]


def _read() -> bytes:
    try:
        return os.read(_STDIN, 4096)
    except OSError:  # Under nohup the input is not open for reading.
        return b""


def _in_background() -> bool:
    """Reading the terminal from a job that was started with `&` would suspend the twin."""
    try:
        return sys.platform != "win32" and os.tcgetpgrp(_STDIN) != os.getpgrp()
    except OSError:
        return False
