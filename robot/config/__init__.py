"""Composing a configuration (start at `compose.py`), and building objects from it (`targets.py`)."""
