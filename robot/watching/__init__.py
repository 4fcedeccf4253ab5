"""Live views of a rollout. Each is drawn by a process of its own, so that none can delay a tick."""
