from policyloop.robot.cli.main import main
from tests.clusters import sweep_losing_a_node
from tests.toys import sweep_content, toy_keys


def test_killing_a_ray_node_in_mid_sweep_changes_no_result(tmp_path):
    keys = ("eval", "-m", "latency_ms=0,100", "episodes=4", "seed=10", *toy_keys(tmp_path))
    assert main([*keys, f"out={tmp_path}/serial"]) == 0
    (hold := tmp_path / "wait-12").touch()  # The sweep cannot end before the loss.
    printed = sweep_losing_a_node(tmp_path / "ray/latency_ms-0", hold, *keys, f"out={tmp_path}/ray")
    assert "Ray lost a worker" in printed
    assert sweep_content(tmp_path / "ray") == sweep_content(tmp_path / "serial")
