import threading

import pytest

from policyloop import BackendFault
from policyloop.robot.evaluation.workers.pool import ATTEMPTS, Pool, WorkerLost


class Hand:
    def __init__(self, ask, placed=True):
        self.ask, self._placed, self._closed = ask, placed, threading.Event()

    def wait_until_placed(self):
        self._placed or self._closed.wait()

    def close(self):
        self._closed.set()


def test_answers_come_in_order_though_the_first_is_finished_last():
    last_done = threading.Event()

    def square(job):
        assert job > 0 or last_done.wait(60)
        if job == 5:
            last_done.set()
        return job**2

    with Pool(lambda: Hand(square), 2, 60) as pool:
        assert [answer.result() for _, answer in pool.map(range(6))] == [0, 1, 4, 9, 16, 25]


def test_a_job_that_kills_every_worker_is_given_up_and_spoils_no_other():
    asked = []

    def fragile(job):
        asked.append(job)
        if job == "poison":
            raise WorkerLost("Gone.")
        return job

    with Pool(lambda: Hand(fragile), 2, 60) as pool:
        answers = dict(pool.map(["poison", "fine"]))
    assert isinstance(answers["poison"].exception(), WorkerLost)
    assert answers["fine"].result() == "fine"
    assert asked.count("poison") == ATTEMPTS


def test_workers_without_a_machine_are_not_waited_for_forever():
    with Pool(lambda: Hand(str, placed=False), 2, 0.1) as pool, pytest.raises(BackendFault, match="room"):
        list(pool.map([1]))
