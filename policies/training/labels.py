"""Which of a recorded episode's actions are worth imitating."""

import numpy as np

from policyloop.robot.spec import Array

Table = dict[str, Array]
"""An episode's columns."""


def calm_since(table: Table) -> Array:
    ticks = np.arange(len(table["action"]))
    return np.maximum.accumulate(np.where(_flag(table, "trace.disturbed"), ticks, 0))


def corrections(table: Table) -> Array:
    """The frames at which a teleoperator had taken the arm from a policy. Plain teleoperation has none."""
    piloted = _flag(table, "intervention")
    return np.asarray(piloted & np.any(~piloted & ~_flag(table, "trace.stalled")))


def good_until(table: Table) -> Array:
    """An action is no example if it is a stall, was planned before a disturbance, or led to a takeover.

    Leaving the last kind out follows HG-DAgger (Kelly et al., arXiv 1810.02890).
    """
    ticks, piloted = np.arange(len(table["action"])), _flag(table, "intervention")
    outdated = ticks - table.get("trace.observation_age", 0) < calm_since(table)
    corrected_later = ~piloted & (ticks < ticks[piloted].max(initial=0))
    bad = outdated | _flag(table, "trace.stalled") | corrected_later
    breaks = np.append(np.flatnonzero(bad | _flag(table, "trace.disturbed")), len(ticks))
    return np.where(bad, ticks, breaks[np.searchsorted(breaks, ticks, side="right")])


def _flag(table: Table, key: str) -> Array:
    return np.broadcast_to(np.asarray(table.get(key, False), bool).ravel(), len(table["action"]))
