"""The control loop and its pure parts."""
