"""A run's folder, read back."""

from pathlib import Path
from typing import Any

from policyloop.robot.errors import ConfigError
from policyloop.robot.evaluation.folder import CONFIG, RESULTS, read_config
from policyloop.robot.evaluation.results import FORMAT, Results
from policyloop.robot.files import read_versioned_json


class StoredRun:
    """`root` is the folder, or its `results.json`. The run may still be in progress."""

    def __init__(self, root: Path) -> None:
        self.root = root.parent if root.name == RESULTS else root
        if not (self.root / RESULTS).is_file():
            inside = sorted(str(path.parent) for path in self.root.glob(f"*/{RESULTS}"))
            hint = f" Runs within it: {', '.join(inside[:8])}." if inside else ""
            raise ConfigError(f"There is no run at {self.root}: it has no {RESULTS}.{hint}")
        self.results = read_versioned_json(self.root / RESULTS, Results, FORMAT)

    def differences(self, other: "StoredRun") -> dict[str, tuple[Any, Any]]:
        """The dotted keys that the two runs set differently."""
        ours, theirs = (
            read_config(run.root) if (run.root / CONFIG).exists() else {} for run in (self, other)
        )
        return {
            key: (ours.get(key), theirs.get(key)) for key in ours | theirs if ours.get(key) != theirs.get(key)
        }
