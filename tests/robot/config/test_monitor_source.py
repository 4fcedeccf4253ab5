import pytest

from policyloop import load_config
from policyloop.robot.checkpoints import RELEASED, SHIPPED
from policyloop.robot.config.monitor_source import announce_monitor


@pytest.mark.parametrize(
    ("keys", "level", "text"),
    [
        ("monitor=latent task=push", "INFO", f"the one shipped for push, from {SHIPPED / 'push'}."),
        ("monitor=latent policy.path=mine", "INFO", "the policy's own, from mine."),
        ("monitor=latent policy.path=mine monitor.path=other", "INFO", "monitor.path names, from other."),
        ("monitor=full policy.path=push@0.1.0", "INFO", f"own, push@0.1.0, from {RELEASED / '0.1.0/push'}."),
        ("monitor=latent policy.path=mine monitor.path=null", "WARNING", "fitted to the shipped policy"),
        ("monitor=full policy=remote policy.address=localhost:1", "WARNING", "set monitor.latent.path."),
    ],
)
def test_one_line_says_which_monitor_is_loaded(caplog, keys, level, text):
    caplog.set_level("INFO", "policyloop")
    announce_monitor(load_config(*keys.split()))
    (record,) = caplog.records
    assert record.levelname == level and text in record.message


@pytest.mark.parametrize("monitor", ["none", "rules"])
def test_other_monitors_are_not_announced(caplog, monitor):
    caplog.set_level("INFO", "policyloop")
    announce_monitor(load_config(f"monitor={monitor}"))
    assert not caplog.records
