"""What the page and scripts can ask for. `POST /api/NAME` takes the fields of the command named NAME."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct


class Command(Struct, forbid_unknown_fields=True):
    moves: ClassVar[bool] = False
    """Whether it may set the arm going. Its sender must then stay in touch."""


class Motion(Command):
    moves = True


class Stop(Command):
    """Set the stop input."""


class Clear(Command):
    """Clear the stop input, or a fault."""


class Confirm(Command):
    """Say that a physical arm may move."""


class Pause(Command):
    """Hold the arm. An episode waits, and any other motion ends."""


class Resume(Motion):
    """Carry on after a pause, or say that the scene is ready."""


class End(Command):
    """End the episode under way."""


class Score(Motion):
    """End the episode with this outcome. A redo starts it again."""

    outcome: Literal["success", "failure", "redo"]


class Takeover(Motion):
    """Hand the arm to the teleoperator, or back."""


class Press(Command):
    """A key for teleop=keyboard."""

    key: Literal["left", "right", "up", "down", "[", "]"]


class Run(Motion):
    """Roll out an episode of the policy."""


class Reset(Motion):
    """Go to the start of the next seed's scene."""


class Home(Motion):
    """Move slowly to the start pose."""


class Jog(Motion):
    joint: str
    by: float


class Preview(Motion):
    """Hold the arm, and ask for one chunk."""


class Commit(Motion):
    number: int
    """The number of the preview that the sender saw."""


class Drop(Command):
    """Forget the preview."""


class Configure(Command):
    """A key that is left out stays as it is."""

    strategy: Annotated[str, Meta(pattern=r"^[\w-]{1,64}\Z")] | None = None
    horizon: int | Literal["auto"] | None = None
    instruction: Annotated[str, Meta(max_length=2000)] | None = None


class Instruct(Command):
    """Change the instruction of the episode under way, without a pause."""

    instruction: Annotated[str, Meta(max_length=2000)]


class Shove(Command):
    """Move the simulator's cube."""


class Collect(Motion):
    by: Literal["policy", "teleop"] = "policy"


class Keep(Command):
    success: bool | None = None


class Discard(Command):
    """Do not store the episode under review."""


class Evaluate(Motion):
    """Run the next turn."""


class Milestone(Command):
    number: Annotated[int, Meta(ge=0)]


COMMANDS: dict[str, type[Command]] = {
    kind.__name__.lower(): kind
    for kind in (*Command.__subclasses__(), *Motion.__subclasses__())
    if kind is not Motion
}
