"""The warning for a language-conditioned model that is given no instruction."""

import logging
from functools import cache

from policyloop.robot.policy import Request

log = logging.getLogger(__name__)


def warn_without_instruction(request: Request, model: str) -> None:
    """For models with no default instruction, which act on an empty one without an error."""
    if not request.instruction.strip():
        _warn_once(model)


@cache
def _warn_once(model: str) -> None:
    log.warning(
        f"{model} gets an empty instruction, and has no default. If the model reads one, "
        "give the text that it was trained with, such as instruction='Pick up the cube'."
    )
