"""Rolling out many episodes, and what they add up to."""
