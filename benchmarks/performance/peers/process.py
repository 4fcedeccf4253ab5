"""Starting a contender's client or server, and calling its `Side`."""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.performance.peers.workload import HOST

Call = Callable[..., Any]
"""Takes the name of a method of `Side`, then its arguments."""

_ROOT = Path(__file__).resolve().parents[3]
_ENVIRONMENT = _ROOT / ".venv-interop-0.7"
_VARIABLES = {
    "PYTHONPATH": str(_ROOT),
    "no_proxy": HOST,
    "OMP_NUM_THREADS": "1",  # LeRobot is quicker so, with client and server on the same few cores.
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}
_ANSWER_S = 300
_EXIT_S = 20


@contextmanager
def started(contender: str) -> Iterator[Call]:
    """A process for the module of that name, in a folder of its own, for physicalai's model file."""
    if not (_ENVIRONMENT / ".peers").exists():
        raise SystemExit("The peers are not installed. Use `make bench`.")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [_ENVIRONMENT / "bin/python", "-m", "benchmarks.performance.peers", contender],
            cwd=folder,
            env=os.environ | _VARIABLES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):

        def call(name: str, *arguments: object) -> Any:
            assert process.stdin is not None and process.stdout is not None
            print(json.dumps([name, arguments]), file=process.stdin, flush=True)
            ready, _, _ = select.select([process.stdout], [], [], _ANSWER_S)
            if not (answer := ready and process.stdout.readline()):
                raise RuntimeError(f"The process of {contender} gave no answer to '{name}'.")
            return json.loads(answer)

        try:
            yield call
        finally:
            try:
                process.communicate(timeout=_EXIT_S)
            finally:
                process.kill()
