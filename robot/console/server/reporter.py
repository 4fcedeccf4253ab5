"""Writes one report, in a process that gives way to the loop and does not hold the stop button up."""

import os
import sys
from pathlib import Path

from policyloop.robot.errors import ConfigError

if __name__ == "__main__":
    os.nice(10)
    from policyloop.robot.evaluation.report import write_report

    try:
        write_report([Path(folder) for folder in sys.argv[2:]], Path(sys.argv[1]))
    except ConfigError as error:
        sys.stdout.buffer.write(os.fsencode(str(error)))
        sys.exit(2)
