"""Recording and reading LeRobot v3.0 datasets."""
