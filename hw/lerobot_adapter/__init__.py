"""Any robot that LeRobot drives, as a backend."""
