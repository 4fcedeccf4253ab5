"""Cameras through OpenCV, each read on a thread of its own."""
