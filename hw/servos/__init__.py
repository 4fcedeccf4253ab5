"""Arms made of serial servos: the buses, the backend, leader arms and calibration."""
