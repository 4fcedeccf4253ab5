"""Writes one report, in a process that gives way to the loop and does not hold the stop button up."""

import os
import sys
from pathlib import Path

from policyloop.robot.errors import ConfigError
from policyloop.robot.priority import give_way
from policyloop.robot.processes import ParentProcess

if __name__ == "__main__":
    parent = ParentProcess()
    parent.watch()
    give_way(10)
    from policyloop.robot.evaluation.report import write_report

    try:
        write_report([Path(folder) for folder in sys.argv[2:]], Path(sys.argv[1]))
    except ConfigError as error:
        parent.send(os.fsencode(str(error)))
    else:
        parent.send(b"")
