"""One measured figure, as a row of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.results.markdown import table


@dataclass(frozen=True)
class Figure:
    what: str
    measured: str


def spread_ms(samples_s: Sequence[float]) -> str:
    """The median, and the 99th percentile in brackets."""
    median, p99 = (float(f"{1000 * value:.3g}") for value in np.percentile(samples_s, [50, 99]))
    return f"{median:g} ({p99:g}) ms"


def as_table(figures: Iterable[Figure]) -> str:
    return table(["What", "Measured"], [[figure.what, figure.measured] for figure in figures])
