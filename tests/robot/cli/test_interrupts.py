"""Ctrl-C that strikes where Python or a library would lose it."""

import signal
import time
from contextlib import suppress

import pytest

from policyloop import BackendFault
from policyloop.robot.interrupts import interruptible


class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


def swallowed():
    with suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)


def replaced(by=ImportError):
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:  # noqa: BLE001 - as such a library does
        raise by from None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lose", [Finalised, swallowed, replaced])
def test_it_still_ends_the_command(lose):
    with pytest.raises(KeyboardInterrupt), interruptible():
        lose()
        time.sleep(60)


def test_a_fault_in_the_clean_up_is_not_hidden():
    with pytest.raises(BackendFault), interruptible():
        replaced(by=BackendFault)
