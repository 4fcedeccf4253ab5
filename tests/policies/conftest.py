import pytest

from tests.commands import in_process


@pytest.fixture(scope="session")
def collected(tmp_path_factory):
    """A run with four of the expert's demonstrations. Tests only read it."""
    out = tmp_path_factory.mktemp("collected") / "demos"
    in_process("collect", "episodes=4", "policy.rows=12", f"out={out}")
    return out
