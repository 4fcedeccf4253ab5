import json

import pytest

from policyloop import ConfigError
from policyloop.robot.cli.main import main
from policyloop.robot.transport.server import PolicyServer
from tests.robot.transport.support import Probe, plan


@pytest.fixture
def keys(tmp_path):
    assert main(["keys", "listed", "struck", f"out={tmp_path}/keys"]) == 0
    return tmp_path / "keys"


def test_only_listed_clients_get_in(keys, tmp_path, connect, background):
    server_file = json.loads((keys / "server.json").read_text())
    del server_file["clients"]["struck"]
    (keys / "server.json").write_text(json.dumps(server_file))
    assert main(["keys", "later", f"out={keys}"]) == main(["keys", f"out={tmp_path}/other"]) == 0
    with PolicyServer(policy := Probe(), "127.0.0.1:*", keys=keys) as server:
        background(server.serve_forever)
        for stranger in (None, keys / "struck.json", tmp_path / "other/robot.json"):
            with pytest.raises(ConfigError, match=r"link\.keys"):
                connect(server.address, keys=stranger, connect_timeout_s=0.5)
        for tick, name in enumerate(("listed", "later")):
            plan(connect(server.address, keys=keys / f"{name}.json"), tick)
    assert policy.ticks == [0, 1]


def test_keys_are_private_and_never_replaced(keys, capsys):
    before = {path: path.read_bytes() for path in keys.iterdir()}
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600}
    for name in ("listed", "server", "../escape"):
        assert main(["keys", "fresh", name, f"out={keys}"]) == 2
        assert name in capsys.readouterr().err
    assert {path: path.read_bytes() for path in keys.iterdir()} == before
