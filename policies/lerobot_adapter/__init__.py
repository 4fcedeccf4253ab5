"""LeRobot's checkpoints as policies. Only `model` and `network` need LeRobot and PyTorch to be imported."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read once, when the Hub's library is first imported.
