"""The files that a page needs besides its data."""

from importlib.util import find_spec
from pathlib import Path

STATIC = Path(__file__).parent / "static"


def plot_library() -> Path:
    """The `plotly.min.js` in Plotly's Python package, which is not itself imported."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
    return Path(spec.origin).parent / "package_data/plotly.min.js"
