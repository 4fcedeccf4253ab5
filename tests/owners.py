"""Two new arms as twins, and an owner's hands, which do whatever a prompt asks."""

import re
from contextlib import contextmanager

from tests.twins import running_twin

_AT_A_STOP_S = 1


@contextmanager
def unboxed(folder, arm="so101", cameras=("front", "wrist")):
    """Gives the twins, and the answers for a `Terminal`."""
    folder.mkdir()
    with (
        running_twin(arm, port=folder / "follower", factory=True, cameras=cameras) as follower,
        running_twin(arm, port=folder / "leader", factory=True, leader=True) as leader,
    ):

        def doing(*lines):
            def answer(terminal):
                twin = (
                    leader
                    if re.findall(r"The (follower|leader) \(", terminal.screen)[-1] == "leader"
                    else follower
                )
                joint = ["", *re.findall(r"motor of (\w+)", terminal.screen)][-1]
                for line in lines:
                    twin.parse(line.format(joint))()
                    terminal.idle(_AT_A_STOP_S * line.startswith("move"))
                return "\n"

            return answer

        yield (
            (follower, leader),
            {
                "and its USB cable. Then": doing(),
                "'s USB cable. Then": doing("unplug"),
                "Plug it in again. Then": doing("mend"),
                "their ids now?": doing(),
                "and no other motor. Then": doing("connect {}"),
                "in a chain": doing("connect all"),
                "Torque will go off": lambda terminal: "\n",
                "in the middle of its range": doing("move all middle"),
                "of its stops": doing("move all low", "move all high", "move all middle"),
                "a leader arm too?": doing(),
                "What is the task": lambda terminal: "Put the cube: on the pad\n",
            },
        )
