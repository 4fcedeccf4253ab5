"""Ctrl-C that strikes where Python or a library would lose it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from policyloop import BackendFault
from policyloop.robot.interrupts import deferred_interrupts, interruptible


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


@pytest.mark.parametrize("stuck_s", [0, 60])
def test_a_deferred_interrupt_waits_for_the_block_unless_it_is_stuck(stuck_s):
    reached = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts() as asked:
        signal.raise_signal(signal.SIGTERM)
        reached.append(asked())
        time.sleep(stuck_s)
        reached.append("end")
    assert reached == ([True] if stuck_s else [True, "end"])


def test_off_the_main_thread_nothing_changes():
    def use():
        with interruptible(), deferred_interrupts() as asked:
            return asked(), signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(use).result() == (False, signal.getsignal(signal.SIGINT))
