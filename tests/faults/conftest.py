import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.faults.bench import Bench


@pytest.fixture
def bench(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    with TemporaryDirectory() as temporary:  # Short enough for a socket's path.
        bench = Bench(tmp_path, Path(temporary))
        yield bench
        bench.close()
