"""Rollouts on the virtual clock that every version must reproduce.

`rollouts.npz` holds each as the first release that had it executed it. When a change is intended, store the
affected ones again by their names or by patterns, and say why in the commit:

    python -m tests.golden.rollouts 'action_latency-*'

The others are kept as they are. Use '*' for all. To store what another checkout does, copy this folder into
that checkout's `tests/` and run the command there.
"""

import json
import sys
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from policyloop import ActionKind, Verdict, run_episode
from policyloop.robot.control.monitors.rules import TrackingError
from policyloop.robot.control.monitors.supervisor import Recovery, Supervisor
from policyloop.robot.control.motion import MotionSettings
from policyloop.robot.control.spaces.joint import JointDelta, JointVelocity
from policyloop.robot.control.strategies import Async, Auto, Ensemble, Rtc, Stream
from tests.golden.stand_ins import Alarms, Arm, Nudger, Waver

STORED = Path(__file__).with_name("rollouts.npz")
STRATEGIES = (
    "sync",
    "naive",
    "async",
    "ensemble",
    "rtc",
    "prefix",
    "future_state",
    "stream",
    "auto",
    "eager",
)
AS_RELEASED = {"async": partial(Async, adaptive=None), "auto": partial(Auto, smooth=None)}
"""These defaults have changed, and a resumed run gets the earlier ones."""
LATENCIES = {"instant": 0, "fixed": 100, "random": "30..190"}
EXACT = ("chunk", "row", "observation_age", "asked", "stalled", "alarm")
"""A table's first columns. The monitor's score, the command and the requested action follow."""
COUNTS = (
    "success",
    "stop_reason",
    "ticks",
    "policy_calls",
    "stalled_ticks",
    "late_replies",
    "clipped_ticks",
    "unreachable_ticks",
    "alarm_ticks",
    "disturbance_ticks",
    "joins",
)


def roll_out(backend, policy, **options):
    """A table with a line for each tick, and the result's counts."""
    steps = []
    options["strategy"] = AS_RELEASED.get(options["strategy"], lambda: options["strategy"])()
    with backend:
        result = run_episode(backend, policy, clock="virtual", on_step=steps.append, **options)
    table = [
        [*(getattr(step, key) for key in EXACT), step.monitor_score, *step.command, *step.requested]
        for step in steps
    ]
    return np.array(table, np.float32), json.loads(json.dumps({key: getattr(result, key) for key in COUNTS}))


def on_stand_ins(arm=None, policy=None, **options):
    options = {"seed": 3, "strategy": "async", "latency_ms": 100, **options}
    return roll_out(arm or Arm(), policy or Waver(), **options)


def combination(strategy, latency, monitor, corrector):
    return on_stand_ins(
        strategy=strategy,
        latency_ms=LATENCIES[latency],
        monitor=Alarms() if monitor else None,
        corrector=Nudger() if corrector else None,
    )


def with_recovery(strategy, **recovery):
    monitor = Supervisor(Recovery(**recovery), tracking=TrackingError())
    return on_stand_ins(Arm(blocked=range(14, 30)), strategy=strategy, monitor=monitor, max_ticks=70)


def with_action_latency(strategy):
    return on_stand_ins(strategy=strategy, motion=MotionSettings(action_latency_ms=67))


def with_history(strategy):
    return on_stand_ins(policy=Waver(history=(-5, -2, 0)), strategy=strategy, monitor=Alarms())


def with_action_space(strategy, space, kind):
    return on_stand_ins(policy=Waver(action_kind=kind), strategy=strategy, action_space=space())


RELEASED = "conveyor@0.1.0"


def in_mujoco(strategy, watched=False, corrected=False):
    """The released conveyor policy. A rollout is short, since rounding differences grow at each contact."""
    from policyloop.policies.flow.policy import FlowPolicy
    from policyloop.policies.shipped import latent_monitor, residual_corrector
    from policyloop.sim.backend import SimBackend
    from policyloop.sim.tasks.conveyor import Conveyor

    return roll_out(
        SimBackend(Conveyor()),
        FlowPolicy(RELEASED),
        seed=1,
        strategy=strategy,
        latency_ms=100,
        max_ticks=20,
        monitor=latent_monitor(RELEASED) if watched else None,
        corrector=residual_corrector(RELEASED) if corrected else None,
    )


CASES = {
    **{
        f"{strategy}-{latency}{'-monitor' * monitor}{'-corrector' * corrector}": partial(
            combination, strategy, latency, monitor, corrector
        )
        for strategy, latency, monitor, corrector in product(STRATEGIES, LATENCIES, (0, 1), (0, 1))
    },
    **{f"recovery-{each}": partial(with_recovery, each, retrace=6) for each in ("sync", "async", "stream")},
    "recovery-pose": partial(with_recovery, "rtc", pose={"hip": 0.1}, pose_s=0.3, reopen=True),
    "recovery-limit": partial(with_recovery, "prefix", limit=0),
    **{f"action_latency-{each}": partial(with_action_latency, each) for each in ("sync", "async", "rtc")},
    **{f"history-{each}": partial(with_history, each) for each in ("sync", "future_state", "stream")},
    "joint_delta-async": partial(with_action_space, "async", JointDelta, ActionKind.JOINT_DELTA),
    "joint_delta-rtc": partial(with_action_space, "rtc", JointDelta, ActionKind.JOINT_DELTA),
    "joint_velocity": partial(with_action_space, "future_state", JointVelocity, ActionKind.JOINT_VELOCITY),
    "relative-prefix": lambda: on_stand_ins(policy=Waver(relative=("hip", "knee")), strategy="prefix"),
    "disturbance-async": lambda: on_stand_ins(Arm(pushed_at=17)),
    "disturbance-monitor": lambda: on_stand_ins(
        Arm(pushed_at=17), strategy="rtc", monitor=Supervisor(tracking=TrackingError("replan", 0.03))
    ),
    "success": lambda: on_stand_ins(Arm(succeeds_at=25)),
    "monitor-stop": lambda: on_stand_ins(monitor=Alarms(at=(20,), verdict=Verdict.STOP)),
    "monitor-caution": lambda: on_stand_ins(strategy="auto", monitor=Alarms(cautions=True)),
    "monitor-guidance": lambda: on_stand_ins(monitor=Alarms(guides=True)),
    "latency-normal": lambda: on_stand_ins(strategy="prefix", latency_ms="100+-50", horizon=5),
    "latency-beyond_chunk": lambda: on_stand_ins(latency_ms=600, max_ticks=70),
    "auto-rtc_only": lambda: on_stand_ins(policy=Waver(methods=("rtc",)), strategy="auto"),
    "auto-plain_policy": lambda: on_stand_ins(policy=Waver(methods=()), strategy="auto"),
    "options-async": lambda: on_stand_ins(strategy=Async(1, None), horizon=4, instruction="wave slowly"),
    "options-ensemble": lambda: on_stand_ins(strategy=Ensemble(decay=-0.5), horizon=2),
    "options-rtc": lambda: on_stand_ins(strategy=Rtc("linear", "full", 2.0), horizon=6),
    "options-stream": lambda: on_stand_ins(strategy=Stream(image_latency_ms=100), latency_ms=60),
    "mujoco-rtc": partial(in_mujoco, "rtc"),
    "mujoco-prefix-monitor": partial(in_mujoco, "prefix", watched=True),
    "mujoco-async-monitor-corrector": partial(in_mujoco, "async", watched=True, corrected=True),
}


def load():
    """The stored table and counts of each rollout, by name."""
    with np.load(STORED) as stored:
        counts = json.loads(stored["counts"].tobytes())
        return {name: (stored[name].T, counts[name]) for name in counts}


def store(patterns):
    chosen = [name for name in CASES if any(fnmatchcase(name, pattern) for pattern in patterns)]
    if not chosen:
        sys.exit(f"No rollout matches {patterns}. Give names or patterns, such as 'sync-*'.")
    kept = load() if STORED.exists() else {}
    rollouts = {name: CASES[name]() if name in chosen else kept[name] for name in CASES}
    counts = json.dumps({name: counts for name, (_, counts) in rollouts.items()}).encode()
    # Column by column, a table compresses better.
    tables = {name: np.ascontiguousarray(table.T) for name, (table, _) in rollouts.items()}
    np.savez_compressed(STORED, counts=np.frombuffer(counts, np.uint8), **tables)
    print(f"Stored {len(chosen)} of {len(CASES)} rollouts in {STORED}.")


if __name__ == "__main__":
    store(sys.argv[1:])
