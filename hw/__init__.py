"""Physical backends: servo buses, arms, cameras and teleoperation."""
