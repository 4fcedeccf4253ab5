"""These use fixed ports and multicast, so they run only where loopback is the only network.

`tests/hw/test_lab_arms.py` runs them in such a namespace, and so does `make lab`.
"""

import os
import socket

if [name for _, name in socket.if_nameindex()] != ["lo"] or "POLICYLOOP_LAB" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
