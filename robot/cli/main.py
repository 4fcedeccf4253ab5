"""The entry point: pick a command, run it, and turn its outcome into an exit status.

Imports wait until they are needed, so that `--help` answers at once.
"""

import errno
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from policyloop.robot.cli.output import guarded_output
from policyloop.robot.errors import (
    ConfigError,
    PolicyLoopError,
    RecordingFault,
    command_wording,
    unknown_name,
)
from policyloop.robot.extras import explain_missing_extras
from policyloop.robot.interrupts import hasten_exit, interruptible, was_hung_up

COMMANDS = {
    "demo": "See the whole loop in under a minute, on shipped parts",
    "serve": "Serve a policy, also to openpi and GR00T clients",
    "keys": "Make the keys for serving over a network",
    "run": "Deploy a policy on the wall clock until stopped",
    "eval": "Run scored episodes and record them",
    "tune": "Find the strategy, horizon and monitor that suit a policy",
    "collect": "Record demonstrations",
    "console": "Serve a page to debug, collect and evaluate from",
    "train": "Train a policy and its monitor from a dataset",
    "refine": "Refine a corrector by reinforcement learning, in simulation",
    "compare": "Say which of two runs is better, or that it is undecided",
    "report": "Write a page with the videos, plots and findings of runs",
    "dataset": "Describe, check, filter, merge or export datasets",
    "setup": "Take a new arm to a configuration: ports, ids, calibration",
    "cameras": "List and preview cameras",
    "teleoperate": "Mirror a leader arm, without recording",
    "check": "Check an arm, its cameras and a policy, without motion",
    "calibrate": "Calibrate an arm's servos",
    "twin": "Emulate an arm's servo bus, with physics behind it",
    "study": "Measure the best horizon, how errors grow, or a monitor",
}

_CLOSED_PIPE = 141
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)

_OVERVIEW = """\
usage: policyloop COMMAND [key=value ...] [--config FILE] [--config-dir DIR]

A real-time control stack for robot policies.

Commands:
{commands}

`policyloop COMMAND --help` lists a command's keys, and those of the choices before it.
`--version` prints the version.
Exit status: 0 done, 1 a fault while running, 2 bad input, 130 interrupted, 141 its output was closed."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return the exit status."""
    try:
        with (
            interruptible(),
            guarded_output(),
            command_wording(),
            _explain_storage_errors(),
            explain_missing_extras(),
        ):
            return _dispatch(*(sys.argv[1:] if argv is None else argv))
    except ConfigError as error:
        return _report(str(error), status=2)
    except PolicyLoopError as error:
        return _report(" ".join([str(error), *getattr(error, "__notes__", [])]), status=1)
    except KeyboardInterrupt:
        hasten_exit()
        return _CLOSED_PIPE if was_hung_up() else _report("Interrupted.", status=130)


def _dispatch(command: str = "--help", *arguments: str) -> int:
    if command in ("-h", "--help"):
        rows = (f"  {name:<13}{summary}" for name, summary in COMMANDS.items())
        print(_OVERVIEW.format(commands="\n".join(rows)))
    elif command == "--version":
        from importlib.metadata import version

        print("policyloop", version("policyloop"))
    elif command not in COMMANDS:
        raise unknown_name("command", command, COMMANDS)
    elif "-h" in arguments or "--help" in arguments:
        from policyloop.robot.config.catalog import command_help

        print(command_help(command, arguments))
    else:
        from policyloop.robot.cli.display import show_log
        from policyloop.robot.config.compose import compose
        from policyloop.robot.config.overrides import SWEEP_OPTIONS

        with show_log():
            if command == "eval" and set(arguments) & set(SWEEP_OPTIONS):
                import_module("policyloop.robot.cli.sweep").main(
                    [word for word in arguments if word not in SWEEP_OPTIONS]
                )
            else:
                config = compose(command, arguments)
                if config.get("resume"):
                    from policyloop.robot.evaluation.resuming import keep_checkpoints

                    keep_checkpoints(config)
                return import_module(f"policyloop.robot.cli.{command}").main(config) or 0
    return 0


def _report(message: str, status: int) -> int:
    with guarded_output(), suppress(OSError):  # After a hang-up there is no terminal to write to.
        print(f"policyloop: {message}", file=sys.stderr)
    return status


@contextmanager
def _explain_storage_errors() -> Iterator[None]:
    """A full or read-only disk is no bug, wherever it strikes, so it gets a message and no traceback."""
    try:
        yield
    except OSError as error:
        if error.errno not in _STORAGE_ERRORS:
            raise
        raise RecordingFault(f"Cannot use {error.filename or 'a file'}: {error.strerror}.") from error
