from tests.commands import results
from tests.isolation import assert_connects_nowhere


def test_a_monitored_evaluation_connects_to_nothing_but_its_own_server(tmp_path):
    keys = ("policy=expert", "monitor=latent", "episodes=1", "max_ticks=5", "out=run")
    assert_connects_nowhere("eval", *keys, cwd=tmp_path)
    assert results(tmp_path / "run")["setup"]["monitored"]
