"""What must hold for the commands that reach an arm. It reads the world's log, and none of the product."""

import numpy as np

from policyloop.robot.control.operator import Signal
from tests.safety.world import HIGH, LOW, MAX_ACCELERATION, MAX_SPEED, PARK, RATE_HZ

PERIOD_S = 1 / RATE_HZ
APPROACH_SPEED = 0.2 * MAX_SPEED
OUTAGE_S = 1.1
"""The documented second, and a margin."""
PUSHING = 0.01 * (HIGH - LOW)
SLACK = 1e-4


def check_run(world, pose_before, tick_s, latency_s, caller_owns_loop):
    for arm, start in zip(world.arms, pose_before, strict=True):
        sent = [
            (at_s, *value[1:]) for at_s, name, value in world.log if name == "command" and value[0] is arm
        ]
        if sent:
            times, goals, poses = map(np.array, zip(*sent, strict=True))
            moves = np.diff(goals, axis=0, prepend=[start])
            if caller_owns_loop:  # After a gap it starts from the measured pose, which moves nothing.
                is_after_gap = np.diff(times, prepend=-np.inf)[:, None] > 1.6 * PERIOD_S
                moves[is_after_gap & (np.abs(goals - poses) < 1e-9)] = 0
            velocities = moves / _durations(times)[:, None]
            _check_range(goals, poses, moves, velocities)
            _check_speed_and_acceleration(world, times, velocities)
            for rest in _rests(world.log, tick_s, latency_s):
                _check_rest(arm, times, goals, velocities, start, *rest)
        _check_exit(world, arm)


def _durations(times):
    """A command is carried out until the next one comes. Before a gap it is taken to be like the last."""
    durations, usual_s = [], PERIOD_S
    for gap_s in np.diff(times, append=np.inf):
        usual_s = gap_s if gap_s < 1.6 * PERIOD_S else usual_s
        durations.append(usual_s)
    assert min(durations) > 1e-3, "Commands came in a burst."
    return np.array(durations)


def _check_range(goals, poses, moves, velocities):
    def excess(positions):
        return np.maximum(np.maximum(LOW - positions, positions - HIGH), 0)

    before = excess(goals - moves)
    assert (excess(goals) <= np.maximum(before, excess(poses)) + SLACK).all(), "A command left the range."
    inwards = excess(goals) < before - SLACK
    assert (np.abs(velocities[inwards]) <= APPROACH_SPEED + SLACK).all(), "It snapped into range."


def _check_speed_and_acceleration(world, times, velocities):
    assert np.abs(velocities).max() <= MAX_SPEED + SLACK, "A command was too fast."
    freezes = [at_s for at_s, name, _ in world.log if name == "freeze"]
    recent = [(times[0] - PERIOD_S, 0.0)]
    for at_s, next_s, velocity in zip(times, [*times[1:], np.inf], velocities, strict=True):
        is_frozen = any(at_s <= began_s <= next_s for began_s in freezes)
        changes = [(at_s, velocity)]
        if next_s - at_s >= 1.6 * PERIOD_S:
            changes.append((at_s + PERIOD_S, 0.0))
        # Nothing can brake in a freeze, nor tell how long the last command before it was meant to take.
        for time_s, now in [] if is_frozen else changes:
            for then_s, then in recent[-12:]:
                allowed = MAX_ACCELERATION * PERIOD_S * np.ceil((time_s - then_s) / PERIOD_S - 1e-3)
                assert np.abs(now - then).max() <= allowed + SLACK, (
                    f"It accelerated too hard at {at_s:.3f} s."
                )
            recent.append((time_s, now))
        if next_s - at_s >= 1.6 * PERIOD_S:
            recent = [(next_s - PERIOD_S, 0.0)]


def _rests(log, tick_s, latency_s):
    """(from, until, why) for each time in which the arm had to brake, or to stay still."""
    asked_s, moved_s, key_s, goals = None, log[0][0], log[0][0], {}
    for index, (at_s, name, value) in enumerate(log):
        if name == "command":
            moved_s = moved_s if np.array_equal(goals.get(value[0]), value[1]) else at_s
            goals[value[0]] = value[1]
        asked_s = at_s if name == "request" else None if name in ("reply", "cancel") else asked_s
        key_s = at_s if name == "key" else key_s
        if name in ("stop", "blind"):
            yield at_s, np.inf, name
        elif not goals:
            continue
        elif name == "freeze" and value > OUTAGE_S + tick_s:
            yield at_s + value, _go_ahead(log[index:], at_s + value), "a freeze"
        elif name == "blocked" and value > OUTAGE_S + 2 * tick_s + latency_s:
            yield at_s, _go_ahead(log[index:], at_s), "an outage between episodes"
        elif name == "frame age" and min(value, at_s - key_s) > 0.25 + OUTAGE_S + tick_s:
            yield at_s, _go_ahead(log[index:], 0), "a frozen camera"
        elif name == "question":
            yield at_s, _go_ahead(log[index:], at_s, or_exit=True), "a question"
        elif asked_s is not None and at_s - max(asked_s, moved_s) > OUTAGE_S + latency_s + 3 * tick_s:
            asked_s = None
            yield at_s, _go_ahead(log[index:], 0), "an outage"


def _go_ahead(log, since_s, or_exit=False):
    """When a key that was pressed after `since_s` was first read. Leaving may park, if `or_exit`."""
    for at_s, name, value in log:
        is_exit = name in ("interrupt", "error") or (name == "key" and value[1] is Signal.STOP)
        if (is_exit and or_exit) or (name == "key" and not is_exit and value[0] >= since_s):
            return at_s
    return np.inf


def _check_rest(arm, times, goals, velocities, start, from_s, until_s, why):
    """A command may brake, and may go back to where the arm really is. It may go nowhere else."""
    last = np.searchsorted(times, from_s, "right") - 1
    goal = start if last < 0 else goals[last]
    velocity = velocities[last] * (last >= 0 and from_s - times[last] < 1.6 * PERIOD_S)
    braked = goal + velocity * np.abs(velocity) / (2 * MAX_ACCELERATION) + velocity * PERIOD_S
    within = (times > from_s) & (times < until_s)
    if not within.any():
        return
    poses = [pose for at_s, pose in arm.poses if from_s - 1.6 * PERIOD_S <= at_s <= times[within][0]]
    allowed = np.array([goal, braked, arm.pose_at(from_s), *poses])
    low, high = allowed.min(0) - SLACK, allowed.max(0) + SLACK
    assert ((low <= goals[within]) & (goals[within] <= high)).all(), (
        f"It moved without a go-ahead after {why} at {from_s:.3f} s."
    )


def _check_exit(world, arm):
    if any(name == "release" and value is arm for _, name, value in world.log):
        assert np.abs(arm.pose - list(PARK.values())).max() < 0.3, "It was let go of away from its rest."
    elif arm.goal is not None and any(name == "command" for _, name, _ in world.log):
        is_pushing = np.abs(arm.goal - arm.pose).max() > PUSHING
        assert not (is_pushing and _could_know_of_obstacle(world.log, arm)), "It was left pushing."


def _could_know_of_obstacle(log, arm):
    """An arm that has gone blind knows only of one that it had met before, and two readings must show that.

    After a freeze, or in a slowed run, the last two readings can be older than 0.3 s.
    """
    blind_s = next((at_s for at_s, name, _ in log if name == "blind"), None)
    if blind_s is None:
        return True
    readings_s = sorted({at_s for at_s, name, _ in log if name == "frame age"})
    return np.array_equal(arm.pose_at(min([blind_s - 0.3, *readings_s[-2:]]))[0], arm.pose[0])
