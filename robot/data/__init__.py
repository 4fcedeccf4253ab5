"""Recording, reading, checking and copying LeRobot datasets."""
