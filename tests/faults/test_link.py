"""A physical arm whose policy server, or the link to it, fails in mid-motion."""

from contextlib import closing

import numpy as np
import pytest

from policyloop import Dataset
from tests.faults.bench import SOAK, assert_in_agreement, listed, until
from tests.faults.deployment import HOLDS_WITHIN_TICKS, Deployment
from tests.faults.parts import CREEP_RAD, RATE_HZ, ROWS

IMPATIENT = ("link.request_timeout_s=1", "link.reconnect_timeout_s=2")
PATIENT = ("link.reconnect_timeout_s=200",)
OUTAGE_TICKS = ROWS + 3 * RATE_HZ // 2
OUTAGES = ("freeze", "cut", "delay", "kill", "lose", "reorder", "garble", "reset")


def assert_no_jump(bench):
    """No step is larger than the policy's own, which is a hundredth of what the safety stage lets through."""
    assert np.abs(np.diff(bench.sent()[:, 1])).max() <= 1.01 * CREEP_RAD


def test_after_each_outage_the_arm_holds_waits_for_the_go_ahead_and_moves_on_without_a_jump(bench):
    patient = ("link.request_timeout_s=2.5", *PATIENT)  # Long enough for a held-up plan to arrive.
    with closing(Deployment(bench, *patient, attended=True)) as run:
        for fault in OUTAGES * (3 if SOAK else 1):
            with run.suffering(fault):
                began = run.tick
                run.wait_ticks(OUTAGE_TICKS)
            until(lambda: run.client.hears("Paused."), run.client)
            run.wait_ticks(10)
            print(f"{fault}: moved for {run.moves_since(began)} more ticks")
            assert run.moves_since(began) <= HOLDS_WITHIN_TICKS, fault
            run.client.type("\n")
            run.wait_for_motion()
        with run.suffering("duplicate"):
            run.wait_for_motion()
        assert run.relay.struck
        run.client.interrupt()
        run.client.ends(130, "after an outage")
    assert_no_jump(bench)
    assert_in_agreement(bench.folder / "run")
    trace = Dataset(bench.folder / "run").columns(0)
    assert (np.diff(trace["trace.chunk"][trace["trace.chunk"] >= 0]) >= 0).all(), "an old plan was played"
    assert trace["trace.observation_age"].max() <= ROWS + RATE_HZ, "a plan from before an outage was played"


def another_policy(run):
    run.server.kill()
    began = run.tick
    run.restart_server(f"+policy.options.speed={20 * CREEP_RAD}")
    return began


def outage_without_an_operator(run):
    with run.suffering("cut"):
        began = run.tick
        run.wait_ticks(OUTAGE_TICKS)
    return began


def lasting(fault):
    def suffer(run):
        with run.suffering(fault):
            began = run.tick
            until(lambda: not run.client.running)
        return began

    return suffer


ENDINGS = {
    "another policy": (another_policy, PATIENT, "came back with a different policy"),
    "no operator": (outage_without_an_operator, PATIENT, "only at an operator's go-ahead"),
}
if SOAK:
    ENDINGS |= {
        "garbled": (lasting("garble"), IMPATIENT, "its replies are malformed"),
        "not a number": (lasting("poison"), PATIENT, "None of that chunk was executed"),
        "gone": (lasting("kill"), IMPATIENT, "No chunk from the policy server"),
        "frozen": (lasting("freeze"), IMPATIENT, "frozen"),
        "cut": (lasting("cut"), IMPATIENT, "No chunk from the policy server"),
        "lost": (lasting("lose"), IMPATIENT, "No chunk from the policy server"),
        "truncated": (lasting("truncate"), PATIENT, "cannot be executed"),
    }


@pytest.mark.parametrize("ending", ENDINGS)
def test_otherwise_the_arm_holds_and_the_run_stops_with_the_cause(bench, ending):
    fault, keys, cause = ENDINGS[ending]
    with closing(Deployment(bench, *keys, f"record={SOAK}")) as run:
        began = fault(run)
        run.client.ends(1, cause)
    assert run.moves_since(began) <= HOLDS_WITHIN_TICKS
    assert_no_jump(bench)
    assert cause in listed(bench.folder / "run")[0]["cause"]
