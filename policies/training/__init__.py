"""Fitting the flow policy and the monitor to a LeRobot dataset."""
